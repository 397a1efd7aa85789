#include "unspool/stream.h"

#include <utility>

#include "engine/channel.h"

namespace unspool {

Stream::Stream(std::shared_ptr<Channel> channel) : channel_(std::move(channel)) {}

Stream& Stream::operator=(Stream&& other) noexcept {
  if (this != &other) {
    if (channel_) channel_->abandon();
    channel_ = std::move(other.channel_);
  }
  return *this;
}

Stream::~Stream() {
  if (channel_) channel_->abandon();
}

int Stream::choices() const { return channel_->choices(); }

std::optional<Event> Stream::next() { return channel_->next(); }

bool Stream::wait_for_event(std::chrono::milliseconds timeout) const { return channel_->wait_for_event(timeout); }

Result Stream::result() const { return channel_->result(); }

bool Stream::wait_for_result(std::chrono::milliseconds timeout) const { return channel_->wait_for_result(timeout); }

void Stream::cancel() {
  if (channel_) channel_->cancel();
}

Result Stream::head() const { return channel_->head(); }

void Stream::on_change(std::function<void()> wake) { channel_->arm(std::move(wake), Channel::Awaited::kEvent); }

void Stream::on_end(std::function<void()> wake) { channel_->arm(std::move(wake), Channel::Awaited::kEnd); }

}  // namespace unspool
