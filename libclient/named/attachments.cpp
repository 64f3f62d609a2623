#include "libclient/named/attachments.hpp"

#include "libclient/named/attachment.hpp"

namespace vrampool {

Attachments::Attachments() = default;

Attachments::~Attachments() {
  for (const auto& [key, attachment] : open_) attachment->try_unmap();
  finish_closes();
}

void Attachments::add(std::unique_ptr<Attachment> attachment) {
  Attachment* const key = attachment.get();
  const Lock lock{mutex_};
  open_.emplace(key, std::move(attachment));
}

void Attachments::close(Attachment* attachment) {
  {
    const Lock lock{mutex_};
    if (auto entry = open_.extract(attachment)) closing_.push_back(std::move(entry.mapped()));
  }
  finish_closes();
}

void Attachments::finish_closes() {
  const Lock lock{mutex_};
  std::erase_if(closing_, [](const auto& attachment) { return attachment->try_unmap(); });
}

}  // namespace vrampool
