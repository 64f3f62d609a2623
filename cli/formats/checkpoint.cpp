#include "cli/formats/checkpoint.hpp"

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/text.hpp"

namespace vrampool::cli {
namespace {

namespace fs = std::filesystem;

bool is_shard_index(std::string_view path) {
  const std::string name = lowercase(fs::path{path}.filename().native());
  // A variant's is model.safetensors.index.fp16.json.
  return name.find(".safetensors.index.") != std::string::npos && name.ends_with(".json");
}

// Loaders differ in which of several they take, so this takes none.
Result<fs::path> weights_in(const fs::path& folder) {
  std::set<std::string> indexes;
  std::set<std::string> files;
  std::error_code failure;
  for (const fs::directory_entry& entry : fs::directory_iterator{folder, failure}) {
    const std::string name = entry.path().filename();
    if (!is_plain_file_name(name)) continue;
    if (is_shard_index(name)) indexes.insert(name);
    if (is_safetensors(name)) files.insert(name);
  }
  if (failure) return os_error(failure.value(), text("Cannot read {}", quote(folder.native())));
  if (!indexes.empty() && files.contains("model.safetensors")) indexes.insert("model.safetensors");
  const std::set<std::string>& found = indexes.empty() ? files : indexes;
  if (found.size() == 1) return folder / *found.begin();
  if (found.empty()) {
    return error(Status::invalid_argument,
                 "The folder {} has no .safetensors file. Save the model with save_pretrained(), "
                 "or name a regular file.",
                 quote(folder.native()));
  }
  return error(Status::invalid_argument,
               "The folder {} has {} sets of weights, such as {} and {}. Name the file, or the "
               "index of the shards, that you mean.",
               quote(folder.native()), found.size(), quote(*found.begin()),
               quote(*std::next(found.begin())));
}

class Reader {
 public:
  Result<> add_shard(const fs::path& path) {
    TRY_VALUE(file, InputFile::open(path));
    TRY_VALUE(start, file.read(0_B, std::min(file.size(), header_length_size)));
    const auto length = parse_header_length(start, file.size());
    if (!length) return file.unusable(length.error());
    TRY_VALUE(header, file.read(header_length_size, *length));
    auto tensors = parse_safetensors_header(header);
    if (!tensors) return file.unusable(tensors.error());
    const Bytes data = header_length_size + *length;
    if (data + extent_of(*tensors) != file.size()) {
      return file.unusable(
          error(Status::invalid_argument,
                "its tensors take {} bytes, and {} follow the header. Download or save it again.",
                extent_of(*tensors).count(), (file.size() - data).count()));
    }

    std::vector<Extent> extents;
    for (StoredTensor& tensor : *tensors) {
      const auto [other, is_new] = found_in_.emplace(tensor.key, path.filename());
      if (!is_new) {
        return file.unusable(error(Status::invalid_argument,
                                   "{} has a tensor {} too. Download or save both again.",
                                   quote(other->second), quote(tensor.key)));
      }
      extents.push_back({data + tensor.offset, checkpoint_.size, tensor.size});
      tensor.offset = checkpoint_.size;
      checkpoint_.size += tensor.size.round_up(state_alignment);
      index_.tensors.push_back(std::move(tensor));
    }
    index_.files.push_back({path.filename(), std::move(header)});
    checkpoint_.shards.push_back({std::move(file), std::move(extents)});
    return {};
  }

  Result<> add_shards_of(const fs::path& path) {
    TRY_VALUE(file, InputFile::open(path));
    if (file.size() > max_safetensors_header) {
      return file.unusable(error(Status::invalid_argument,
                                 "it has {}, and an index may have {}. Put each shard alone.",
                                 file.size(), max_safetensors_header));
    }
    TRY_VALUE(content, file.read(0_B, file.size()));
    const auto wanted = parse_shard_index(content);
    if (!wanted) return file.unusable(wanted.error());
    std::set<std::string> names;
    for (const auto& [key, name] : *wanted) names.insert(name);
    if (names.size() >= max_checkpoint_files) {
      return file.unusable(error(Status::invalid_argument,
                                 "it names {} shards, and may name {}. Save larger ones.",
                                 names.size(), max_checkpoint_files - 1));
    }
    for (const std::string& name : names) TRY(add_shard(path.parent_path() / name));
    for (const auto& [key, name] : *wanted) {
      const auto found = found_in_.find(key);
      if (found != found_in_.end() && found->second == name) continue;
      return file.unusable(error(Status::invalid_argument,
                                 "{} lacks the tensor {}. Download or save the model again.",
                                 quote(name), quote(key)));
    }
    index_.files.push_back({path.filename(), std::move(content)});
    return {};
  }

  Result<Checkpoint> finish(bool from_folder) && {
    index_.from_folder = from_folder;
    TRY_VALUE(start, make_state_index(index_));
    const Bytes data{start.size()};
    for (Checkpoint::Shard& shard : checkpoint_.shards) {
      for (Extent& extent : shard.extents) extent.in_segment += data;
    }
    checkpoint_.start = std::move(start);
    checkpoint_.size += data;
    checkpoint_.tensors = index_.tensors.size();
    return std::move(checkpoint_);
  }

 private:
  Checkpoint checkpoint_;
  StateIndex index_;
  // By key.
  std::map<std::string, std::string> found_in_;
};

}  // namespace

bool is_safetensors(std::string_view path) { return lowercase(path).ends_with(".safetensors"); }

bool is_checkpoint(const std::string& path) {
  std::error_code ignored;
  return is_safetensors(path) || is_shard_index(path) ||
         (path != "-" && fs::is_directory(path, ignored));
}

Result<Checkpoint> open_checkpoint(const std::string& path) {
  std::error_code ignored;
  const bool is_folder = fs::is_directory(path, ignored);
  TRY_VALUE(file, is_folder ? weights_in(path) : Result<fs::path>{path});
  const bool is_sharded = is_shard_index(file.native());
  Reader reader;
  TRY(is_sharded ? reader.add_shards_of(file) : reader.add_shard(file));
  return std::move(reader).finish(is_folder || is_sharded);
}

Result<std::vector<FileFromSegment>> original_files(const StateIndex& index, Bytes data) {
  std::map<std::string_view, const StoredTensor*> by_key;
  for (const StoredTensor& tensor : index.tensors) by_key[tensor.key] = &tensor;
  const Error differs =
      error(Status::invalid_argument, "its index does not match its files. Put it again.");
  if (index.files.size() > max_checkpoint_files) return differs;

  std::vector<FileFromSegment> files;
  for (const auto& [name, content] : index.files) {
    if (index.from_folder && !is_plain_file_name(name)) return differs;
    if (is_shard_index(name)) {
      files.push_back({name, content});
      continue;
    }
    TRY_VALUE(tensors, parse_safetensors_header(content));
    FileFromSegment file{name, with_length(content)};
    for (const StoredTensor& tensor : tensors) {
      const auto stored = by_key.find(tensor.key);
      if (stored == by_key.end() || stored->second->size != tensor.size) return differs;
      file.extents.push_back({.in_segment = data + stored->second->offset, .size = tensor.size});
    }
    files.push_back(std::move(file));
  }
  return files;
}

Result<FileFromSegment> merged_file(const StateIndex& index, Bytes data) {
  StoredTensors tensors = index.tensors;
  // The widest items first, so that each tensor is aligned.
  std::ranges::stable_sort(tensors, std::greater{}, [](const StoredTensor& each) {
    return *size_of_tensor(each.dtype, {});
  });
  TRY_VALUE(header, make_safetensors_header(tensors));
  FileFromSegment file{"model.safetensors", with_length(header)};
  for (const StoredTensor& tensor : tensors) {
    file.extents.push_back({.in_segment = data + tensor.offset, .size = tensor.size});
  }
  return file;
}

}  // namespace vrampool::cli
