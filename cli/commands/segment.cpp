// A `put` that is ended halfway needs no handler: a segment that was not published goes with its
// filler.
#include <fcntl.h>
#include <sys/stat.h>

#include <vrampool/segment.hpp>

#include "base/quantity.hpp"
#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/pool.hpp"
#include "cli/commands/tables.hpp"
#include "cli/formats/npy_data.hpp"
#include "cli/formats/output_file.hpp"
#include "cli/terminal/progress.hpp"
#include "cli/terminal/terminal.hpp"

namespace vrampool::cli {
namespace {

constexpr Bytes piece_size = 16_MiB;

Error error_of(const Exception& failure) {
  return {static_cast<Status>(failure.status()), failure.what()};
}

bool is_npy(const std::string& path) { return lowercase(path).ends_with(".npy"); }

// Empty for the caller.
std::string owner_of(const SegmentOptions& options) {
  const auto owner = options.settings.find("owner");
  return owner != options.settings.end() ? std::string{trim(owner->second)} : "";
}

// An array in a file.
struct Input {
  std::string path;
  UniqueFd fd;
  NpyHeader header;
  Bytes size;

  Result<> read(Bytes offset, std::span<char> to) const {
    while (!to.empty()) {
      const ssize_t count = TEMP_FAILURE_RETRY(
          pread(fd.get(), to.data(), to.size(), static_cast<off_t>(offset.count())));
      if (count < 0) return os_error(errno, text("Cannot read {}", quote(path)));
      if (count == 0) {
        return error(Status::system,
                     "{} ends after {} bytes, sooner than it said. Put it once it "
                     "no longer changes.",
                     quote(path), offset.count());
      }
      offset += Bytes{static_cast<uint64_t>(count)};
      to = to.subspan(count);
    }
    return {};
  }
};

Result<Input> open_input(const std::string& path) {
  // A pipe with no writer would block an ordinary open.
  Input input{path, UniqueFd{path == "-" ? dup(STDIN_FILENO)
                                         : open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)}};
  struct stat file {};
  if (!input.fd || fstat(input.fd.get(), &file) != 0) {
    return os_error(errno, text("Cannot read {}", quote(path)));
  }
  if (!S_ISREG(file.st_mode)) {
    return error(Status::invalid_argument,
                 "{} is not a regular file, so its size is unknown. Save the data to a file first.",
                 quote(path));
  }
  const Bytes whole{static_cast<uint64_t>(file.st_size)};
  if (is_npy(path)) {
    std::string start(std::min(whole.count(), max_npy_header_bytes), '\0');
    TRY(input.read(0_B, start));
    const auto header = parse_npy_header(start);
    if (!header) {
      return error(header.status(), "Cannot use {}: {}", quote(path), header.error().message);
    }
    input.header = *header;
  } else {
    input.header = {*parse_dtype("uint8"), {whole.count()}};
  }
  TRY_VALUE(size, size_of(input.header.dtype, input.header.shape));
  input.size = size;
  if (input.header.size + size != whole) {
    return error(Status::invalid_argument,
                 "Cannot use {}: {} {} takes {} bytes, and {} follow the header. Save the array "
                 "again.",
                 quote(path), input.header.dtype.name, shape_text(input.header.shape), size.count(),
                 (whole - input.header.size).count());
  }
  return input;
}

Result<> fill(const Segment& segment, const Input& input) {
  Progress progress{input.size > piece_size ? input.size.count() : 0};
  uint64_t done = 0;
  return copy_npy_data(
      input.header, piece_size,
      [&](Bytes offset, std::span<char> to) { return input.read(input.header.size + offset, to); },
      [&](Bytes offset, std::span<const char> from) -> Result<> {
        segment.write(offset.count(), from.data(), from.size());
        progress.set(done += from.size());
        return {};
      });
}

// Calls `move(offset, buffer)` for each piece of `size` bytes.
template <class Move>
Result<> in_pieces(Bytes size, Move move) {
  Progress progress{size > piece_size ? size.count() : 0};
  std::vector<char> buffer(std::min(size, piece_size).count());
  for (Bytes done; done < size; done += piece_size) {
    progress.set(done.count());
    TRY(move(done, std::span{buffer}.first(std::min(piece_size, size - done).count())));
  }
  return {};
}

}  // namespace

Result<> check_segment_option(const std::string& key, const std::string& value) try {
  // A program may mean a max_size of 16 bytes, and a person does not.
  if (key == "max_size") TRY(check_unit(value));
  vrampool_segment_options* raw = nullptr;
  check(vrampool_segment_options_create(&raw));
  const std::shared_ptr<vrampool_segment_options> owned{raw, vrampool_segment_options_destroy};
  check(vrampool_segment_options_set(raw, key.c_str(), value.c_str()));
  return {};
} catch (const Exception& failure) {
  return error_of(failure);
}

Result<> list_segments(const SegmentOptions& options) {
  TRY_VALUE(json, fetch_json(wire::ListNamedT{.owner = owner_of(options)}));
  TRY_VALUE(pool, parse_status(json));
  if (options.json) return print(segments_json(json));
  if (!pool.segments.empty()) return print(segment_table(pool));
  const std::string owner = owner_of(options);
  return print(text("No segments of {}. `vrampool status` lists every user's.\n",
                    owner.empty() ? "yours" : quote(owner)));
}

Result<> put_segment(const SegmentOptions& options) try {
  TRY_VALUE(input, open_input(options.file));
  Segment::Options settings{{"create", "true"}, {"keep", "forever"}};
  settings.insert(settings.end(), options.settings.begin(), options.settings.end());
  const Segment segment{Client{}, options.name, settings};
  if (segment.info().filling == 0) {
    return error(Status::invalid_argument,
                 "Segment {} exists already. Remove it with `vrampool segment rm`, or use another "
                 "name.",
                 quote(options.name));
  }
  segment.allocate(std::string{input.header.dtype.name}, input.header.shape);
  TRY(fill(segment, input));
  segment.publish();
  return print(text("{}: {}, {} {}\n", options.name, input.size, input.header.dtype.name,
                    shape_text(input.header.shape)));
} catch (const Exception& failure) {
  return error_of(failure);
}

Result<> get_segment(const SegmentOptions& options) try {
  if (options.file == "-" && isatty(STDOUT_FILENO) != 0) {
    return error(Status::invalid_argument,
                 "Standard output is a terminal. Name a file, or pipe it.");
  }
  const Segment segment{Client{}, options.name, {options.settings.begin(), options.settings.end()}};
  const vrampool_segment_info info = segment.info();
  OutputFile output;
  TRY(output.open(options.file));
  if (is_npy(options.file)) {
    TRY_VALUE(dtype, parse_dtype(info.dtype));
    TRY_VALUE(header, make_npy_header(dtype, Shape(info.shape, info.shape + info.dimensions)));
    TRY(output.write(header));
  }
  TRY(in_pieces(Bytes{info.bytes}, [&](Bytes offset, std::span<char> piece) {
    segment.read(offset.count(), piece.data(), piece.size());
    return output.write(piece);
  }));
  return output.finish();
} catch (const Exception& failure) {
  return error_of(failure);
}

Result<> remove_segment(const SegmentOptions& options) {
  const std::string owner = owner_of(options);
  TRY(ask_daemon(owner.empty()
                     ? Message{wire::RemoveNamedT{.name = options.name}}
                     : Message{wire::RemoveNamedOfT{.owner = owner, .name = options.name}}));
  return {};
}

}  // namespace vrampool::cli
