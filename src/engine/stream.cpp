#include "unspool/stream.h"

#include <utility>

#include "engine/channel.h"

namespace unspool {

Stream::Stream(std::shared_ptr<Channel> channel) : channel_(std::move(channel)) {}

Stream& Stream::operator=(Stream&& other) noexcept {
  if (this != &other) {
    cancel();
    channel_ = std::move(other.channel_);
  }
  return *this;
}

Stream::~Stream() { cancel(); }

int Stream::choices() const { return channel_->choices(); }

std::optional<Event> Stream::next() { return channel_->next(); }

bool Stream::wait_for_event(std::chrono::milliseconds timeout) const { return channel_->wait_for_event(timeout); }

Result Stream::result() const { return channel_->result(); }

bool Stream::wait_for_result(std::chrono::milliseconds timeout) const { return channel_->wait_for_result(timeout); }

void Stream::cancel() {
  if (channel_) channel_->cancel();
}

}  // namespace unspool
