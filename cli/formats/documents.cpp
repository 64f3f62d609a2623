#include "cli/formats/documents.hpp"

#include "base/text.hpp"
#include "metrics/schema.hpp"

namespace vrampool::cli {
namespace {

template <class Document>
Result<Document> parse(const std::string& json, const char* pointer) try {
  Document document;
  Plain::read(Json::parse(json).at(Json::json_pointer{pointer}), document);
  return document;
} catch (const Json::exception& failure) {
  return error(Status::protocol,
               "The daemon's answer cannot be read: {}. Use the vrampool of the daemon's release.",
               failure.what());
}

}  // namespace

Result<Snapshot> parse_status(const std::string& json) { return parse<Snapshot>(json, ""); }

Result<std::vector<FailureRecord>> parse_failures(const std::string& json) {
  return parse<std::vector<FailureRecord>>(json, "/failures");
}

Result<HistoryReport> parse_history(const std::string& json) {
  return parse<HistoryReport>(json, "");
}

std::string narrow_status(const std::string& status, const std::string& job) {
  Json whole = Json::parse(status);
  for (const char* list : {"jobs", "queue"}) {
    if (!whole.contains(list)) continue;
    std::erase_if(whole[list].get_ref<Json::array_t&>(),
                  [&](const Json& each) { return !goes_by(each.value("name", ""), job); });
  }
  return to_line(whole) + '\n';
}

std::string segments_json(const std::string& status) {
  return to_line({{"segments", Json::parse(status).value("segments", Json::array())}}) + '\n';
}

std::string to_json(const ReplayReport& report) {
  Json json;
  const FieldWriter field{json};
  field("job", report.job);
  field("backend", report.backend);
  field("events", report.events);
  field("steps", report.steps);
  field("seconds", report.seconds);
  field("ns_per_event", report.ns_per_event);
  field("peak_live_bytes", report.peak_live_bytes);
  field("peak_held_bytes", report.peak_held_bytes);
  field("chunks_mapped", report.chunks_mapped);
  field("chunks_unmapped", report.chunks_unmapped);
  field("verified", report.verified);
  return to_line(json) + '\n';
}

}  // namespace vrampool::cli
