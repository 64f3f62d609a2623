#include "cli/commands/transfer.hpp"

#include <algorithm>
#include <deque>
#include <filesystem>

#include "base/scope_exit.hpp"
#include "base/text.hpp"
#include "cli/formats/npy_data.hpp"
#include "cli/formats/output_file.hpp"
#include "cli/terminal/progress.hpp"

namespace vrampool::cli {
namespace {

namespace fs = std::filesystem;

static_assert(max_checkpoint_files <= OutputFile::most_at_once);

constexpr Bytes piece_size = 16_MiB;

bool is_npy(const std::string& path) { return lowercase(path).ends_with(".npy"); }

// A buffer, and the progress of all that passes through it.
class Conveyor {
 public:
  explicit Conveyor(Bytes total)
      : progress_{total > piece_size ? total.count() : 0},
        buffer_(std::clamp(total, 1_B, piece_size).count()) {}

  // Calls `move(offset, buffer)` for each piece of `size` bytes.
  template <class Move>
  Result<> carry(Bytes size, Move move) {
    for (uint64_t offset = 0; offset < size.count(); offset += buffer_.size()) {
      const size_t count = std::min(buffer_.size(), size.count() - offset);
      TRY(move(Bytes{offset}, std::span{buffer_}.first(count)));
      progress_.set(done_ += count);
    }
    return {};
  }

 private:
  Progress progress_;
  std::vector<char> buffer_;
  uint64_t done_ = 0;
};

// None replaces an earlier file until all are complete.
Result<> write_files(const Segment& segment, const std::vector<FileFromSegment>& files) {
  Bytes total;
  for (const FileFromSegment& file : files) {
    for (const Extent& extent : file.extents) total += extent.size;
  }
  Conveyor conveyor{total};
  std::deque<OutputFile> outputs;
  for (const FileFromSegment& file : files) {
    OutputFile& output = outputs.emplace_back();
    TRY(output.open(file.name));
    TRY(output.write(file.start));
    for (const Extent& extent : file.extents) {
      TRY(conveyor.carry(extent.size, [&](Bytes offset, std::span<char> piece) {
        segment.read((extent.in_segment + offset).count(), piece.data(), piece.size());
        return output.write(piece);
      }));
    }
    TRY(output.flush());
  }
  for (OutputFile& output : outputs) TRY(output.finish());
  return {};
}

Result<> write_folder(const Segment& segment, std::vector<FileFromSegment> files,
                      const fs::path& folder) {
  std::error_code failure;
  for (const char* first : {"model.safetensors", "model.safetensors.index.json"}) {
    if (fs::exists(folder / first, failure) &&
        std::ranges::count(files, first, &FileFromSegment::name) == 0) {
      return error(Status::invalid_argument,
                   "The folder {} has a {}, which could be loaded in place of these weights. "
                   "Remove it, or name another folder.",
                   quote(folder.native()), first);
    }
  }
  const bool is_new = fs::create_directory(folder, failure);
  if (failure) {
    return os_error(failure.value(), text("Cannot make the folder {}", quote(folder.native())));
  }
  ScopeExit undo{[&] {
    if (is_new) fs::remove(folder, failure);
  }};
  for (FileFromSegment& file : files) file.name = folder / file.name;
  TRY(write_files(segment, files));
  undo.dismiss();
  return {};
}

struct State {
  StateIndex index;
  // Where the first tensor lies.
  Bytes data;
};

std::string read_text(const Segment& segment, Bytes offset, Bytes size) {
  std::string bytes(size.count(), '\0');
  segment.read(offset.count(), bytes.data(), bytes.size());
  return bytes;
}

// Unset if it does not begin as a state_dict does.
std::optional<Result<State>> state_in(const Segment& segment) {
  const vrampool_segment_info info = segment.info();
  const Bytes size{info.bytes};
  if (std::string_view{info.dtype} != "uint8" || info.dimensions != 1) return std::nullopt;
  const auto length = state_index_length(read_text(segment, 0_B, std::min(size, state_head_size)));
  if (!length) return std::nullopt;
  if (*length > std::min(max_state_index, size - state_head_size)) {
    return error(Status::invalid_argument, "its index claims {}. Create it again.", *length);
  }
  const Bytes data = (state_head_size + *length).round_up(state_alignment);
  auto index = parse_state_index(read_text(segment, state_head_size, *length), size.beyond(data));
  if (!index) return index.error();
  return State{std::move(*index), data};
}

Result<std::vector<FileFromSegment>> files_of(const State& state, bool to_folder) {
  const size_t originals = state.index.files.size();
  if (originals == 1 || (originals > 1 && to_folder)) {
    return original_files(state.index, state.data);
  }
  TRY_VALUE(file, merged_file(state.index, state.data));
  return std::vector{std::move(file)};
}

Result<> save_array(const Segment& segment, const std::string& path) {
  const vrampool_segment_info info = segment.info();
  FileFromSegment file{.name = path, .extents = {{.size = Bytes{info.bytes}}}};
  if (is_npy(path)) {
    TRY_VALUE(dtype, parse_dtype(info.dtype));
    TRY_VALUE(header, make_npy_header(dtype, Shape(info.shape, info.shape + info.dimensions)));
    file.start = std::move(header);
  }
  return write_files(segment, {file});
}

}  // namespace

Result<NpyHeader> array_in(const InputFile& file) {
  if (!is_npy(file.path())) return NpyHeader{*parse_dtype("uint8"), {file.size().count()}};
  TRY_VALUE(start, file.read(0_B, std::min(file.size(), Bytes{max_npy_header_bytes})));
  auto header = parse_npy_header(start);
  if (!header) return file.unusable(header.error());
  TRY_VALUE(size, size_of(header->dtype, header->shape));
  if (header->size + size == file.size()) return header;
  return file.unusable(error(
      Status::invalid_argument,
      "{} {} takes {} bytes, and {} follow the header. Save the array again.", header->dtype.name,
      shape_text(header->shape), size.count(), (file.size() - header->size).count()));
}

Result<> load_array(const InputFile& file, const NpyHeader& header, const Segment& segment) {
  const Bytes size = file.size() - header.size;
  Progress progress{size > piece_size ? size.count() : 0};
  uint64_t done = 0;
  TRY(copy_npy_data(
      header, piece_size,
      [&](Bytes offset, std::span<char> to) { return file.read(header.size + offset, to); },
      [&](Bytes offset, std::span<const char> from) -> Result<> {
        segment.write(offset.count(), from.data(), from.size());
        progress.set(done += from.size());
        return {};
      }));
  return file.check_unchanged();
}

Result<> load_checkpoint(const Checkpoint& checkpoint, const Segment& segment) {
  segment.write(0, checkpoint.start.data(), checkpoint.start.size());
  Conveyor conveyor{checkpoint.size};
  for (const Checkpoint::Shard& shard : checkpoint.shards) {
    for (const Extent& extent : shard.extents) {
      const auto load = [&](Bytes offset, std::span<char> piece) -> Result<> {
        TRY(shard.file.read(extent.in_file + offset, piece));
        segment.write((extent.in_segment + offset).count(), piece.data(), piece.size());
        return {};
      };
      TRY(conveyor.carry(extent.size, load));
    }
  }
  for (const Checkpoint::Shard& shard : checkpoint.shards) TRY(shard.file.check_unchanged());
  return {};
}

Result<> save_segment(const Segment& segment, const std::string& name, const std::string& path) {
  const auto found = is_npy(path) ? std::nullopt : state_in(segment);
  if (!found) return save_array(segment, path);
  const Result<State>& state = *found;

  std::error_code ignored;
  const bool was_folder = state && state->index.from_folder;
  const bool to_folder =
      path != "-" && (path.ends_with('/') || fs::is_directory(path, ignored) ||
                      (was_folder && !is_safetensors(path) && !fs::exists(path, ignored)));
  if (!to_folder && !is_safetensors(path) && (!state || state->index.files.empty())) {
    return save_array(segment, path);
  }
  auto files = state ? files_of(*state, to_folder) : state.error();
  if (!files) {
    return error(files.status(), "Cannot save segment {}: {}", quote(name), files.error().message);
  }
  if (to_folder) {
    if (!was_folder) files->front().name = "model.safetensors";
    return write_folder(segment, std::move(*files), path);
  }
  files->front().name = path;
  return write_files(segment, *files);
}

}  // namespace vrampool::cli
