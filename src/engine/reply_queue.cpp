#include "engine/reply_queue.h"

#include <algorithm>
#include <utility>

namespace unspool {

void ReplyQueue::add(std::span<const TokenId> conversation, const std::string& cache_scope) {
  constexpr std::size_t kMostReplies = 64;
  Settings settings;
  settings.prompt.assign(conversation.begin(), conversation.end());
  settings.max_length = settings.prompt_length();
  settings.fill_cache = true;
  settings.cache_scope = cache_scope;
  auto unread = std::make_shared<Channel>(Result{.choices = std::vector<Completion>(1)}, Clock::now(),
                                          std::make_shared<std::atomic<bool>>());
  jobs_.push_back(std::make_shared<Job>(std::move(settings), std::nullopt, std::move(unread)));
  if (jobs_.size() > kMostReplies) jobs_.pop_front();
}

std::shared_ptr<Job> ReplyQueue::take() {
  std::shared_ptr<Job> job = std::move(jobs_.front());
  jobs_.pop_front();
  return job;
}

// From the end, since conversations often start alike.
void ReplyQueue::drop_repeated(const Settings& request) {
  std::erase_if(jobs_, [&](const std::shared_ptr<Job>& job) {
    const std::vector<TokenId>& tokens = job->settings().prompt;
    return job->settings().cache_scope == request.cache_scope && tokens.size() <= request.prompt.size() &&
           std::equal(tokens.rbegin(), tokens.rend(), request.prompt.rend() - std::ssize(tokens));
  });
}

}  // namespace unspool
