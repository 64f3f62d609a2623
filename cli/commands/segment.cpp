// A `put` that is ended halfway needs no handler: a segment that was not published goes with its
// filler.
#include <unistd.h>

#include <vrampool/segment.hpp>

#include "base/quantity.hpp"
#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/pool.hpp"
#include "cli/commands/tables.hpp"
#include "cli/commands/transfer.hpp"
#include "cli/terminal/terminal.hpp"

namespace vrampool::cli {
namespace {

Error error_of(const Exception& failure) {
  return {static_cast<Status>(failure.status()), failure.what()};
}

// Empty for the caller.
std::string owner_of(const SegmentOptions& options) {
  const auto owner = options.settings.find("owner");
  return owner != options.settings.end() ? std::string{trim(owner->second)} : "";
}

// Its filler, or an error if the name is in use.
Result<Segment> create(const SegmentOptions& options) {
  Segment::Options settings{{"create", "true"}, {"keep", "forever"}};
  settings.insert(settings.end(), options.settings.begin(), options.settings.end());
  Segment segment{Client{}, options.name, settings};
  if (segment.info().filling != 0) return segment;
  return error(Status::invalid_argument,
               "Segment {} exists already. Remove it with `vrampool segment rm`, or use another "
               "name.",
               quote(options.name));
}

Result<> put_array(const SegmentOptions& options) {
  TRY_VALUE(file, InputFile::open(options.file));
  TRY_VALUE(header, array_in(file));
  TRY_VALUE(segment, create(options));
  segment.allocate(std::string{header.dtype.name}, header.shape);
  TRY(load_array(file, header, segment));
  segment.publish();
  return print(text("{}: {}, {} {}\n", options.name, file.size() - header.size, header.dtype.name,
                    shape_text(header.shape)));
}

Result<> put_weights(const SegmentOptions& options) {
  TRY_VALUE(checkpoint, open_checkpoint(options.file));
  TRY_VALUE(segment, create(options));
  segment.allocate("uint8", {checkpoint.size.count()});
  TRY(load_checkpoint(checkpoint, segment));
  segment.publish();
  return print(text("{}: {}, a state_dict of {} tensors\n", options.name, checkpoint.size,
                    checkpoint.tensors));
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
  return is_checkpoint(options.file) ? put_weights(options) : put_array(options);
} catch (const Exception& failure) {
  return error_of(failure);
}

Result<> get_segment(const SegmentOptions& options) try {
  if (options.file == "-" && isatty(STDOUT_FILENO) != 0) {
    return error(Status::invalid_argument,
                 "Standard output is a terminal. Name a file, or pipe it.");
  }
  const Segment segment{Client{}, options.name, {options.settings.begin(), options.settings.end()}};
  return save_segment(segment, options.name, options.file);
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
