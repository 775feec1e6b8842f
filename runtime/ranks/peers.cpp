#include "snug/runtime/ranks/peers.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "snug/runtime/fail.h"

namespace snug {
namespace {

using Clock = std::chrono::steady_clock;
using Json = nlohmann::json;

// A message is its topic, a line break and the rest. These two topics fit any exchange.
constexpr std::string_view kFailing = "failing";
constexpr std::string_view kLeaving = "leaving";

std::string message_of(std::string_view topic, std::string_view rest) {
  return std::string(topic).append("\n").append(rest);
}
std::string_view topic_of(const std::string& message) { return {message.data(), message.find('\n')}; }

std::string describe(const std::exception_ptr& failure) {
  Json fields;
  try {
    std::rethrow_exception(failure);
  } catch (const BudgetError& error) {
    fields = {{"text", error.what()}, {"budget", error.budget_bytes()}, {"minimum", error.minimum_bytes()}};
  } catch (const std::exception& error) {
    fields = {{"text", error.what()}, {"input", dynamic_cast<const InputError*>(&error) != nullptr}};
  } catch (...) {
    fields = {{"text", "an exception of an unknown type"}};
  }
  return fields.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// The first rank's, which is named unless all have the same. Null if none has failed.
std::exception_ptr failure_in(const std::vector<std::string>& messages) {
  const auto first = std::ranges::find(messages, kFailing, topic_of);
  if (first == messages.end()) return nullptr;
  const Json fields = Json::parse(first->substr(kFailing.size()));
  std::string text = fields.at("text");
  if (std::ranges::count(messages, *first) < std::ssize(messages))
    text = fmt::format("rank {}: {}", first - messages.begin(), text);
  if (fields.contains("budget")) return std::make_exception_ptr(BudgetError(text, fields["budget"], fields["minimum"]));
  return fields.value("input", false) ? std::make_exception_ptr(InputError(text))
                                      : std::make_exception_ptr(Error(text));
}

}  // namespace

Peers& Peers::alone() {
  static Peers peers;
  return peers;
}

Peers::~Peers() {
  try {
    if (!transport_ || lost_ || !transport_->is_open()) return;
    timeout_seconds = INFINITY;  // one rank may have much left to do alone
    trade(message_of(kLeaving, ""));
    transport_->close();
  } catch (const Error&) {
    return;  // they learn from the process's end
  }
}

std::vector<std::string> Peers::trade(const std::string& message) {
  std::vector<std::string> messages;
  use([&](Transport& transport, const Transport::Patience& patience) {
    messages = transport.all_gather(message, patience);
    const auto leaving = [](const std::string& each) { return topic_of(each) == kLeaving; };
    const auto first = std::ranges::find_if(messages, leaving);
    if (first != messages.end() && !std::ranges::all_of(messages, leaving))
      fail("rank {} is gone: its program has ended", first - messages.begin());
  });
  return messages;
}

std::vector<std::string> Peers::exchange(std::string_view topic, std::string_view mine) {
  if (!transport_) return {std::string(mine)};
  std::vector<std::string> messages = trade(message_of(topic, mine));
  std::exception_ptr failure = failure_in(messages);
  for (size_t other = 1; other < messages.size() && !failure; ++other) {
    if (topic_of(messages[other]) == topic_of(messages[0])) continue;
    failure =
        std::make_exception_ptr(InputError(fmt::format("the ranks are out of step: rank 0 is {}, and rank {} is {}",
                                                       topic_of(messages[0]), other, topic_of(messages[other]))));
  }
  if (failure) std::rethrow_exception(shared_ = failure);
  for (std::string& message : messages) message.erase(0, topic.size() + 1);
  return messages;
}

void Peers::agree(std::string_view topic, const std::string& lines) {
  const std::vector<std::string> texts = exchange(topic, lines);
  for (size_t other = 1; other < texts.size(); ++other) {
    if (texts[other] == texts[0]) continue;
    std::istringstream first(texts[0]);
    std::istringstream second(texts[other]);
    std::string ours;
    std::string theirs;
    while (ours == theirs && (first || second)) {
      if (!std::getline(first, ours)) ours = "nothing more";
      if (!std::getline(second, theirs)) theirs = "nothing more";
    }
    shared_ = std::make_exception_ptr(
        InputError(fmt::format("the ranks differ: rank 0 has {}, and rank {} has {}", ours, other, theirs)));
    std::rethrow_exception(shared_);
  }
}

void Peers::together(std::string_view topic, const std::function<void()>& work) {
  if (!transport_) return work();
  try {
    work();
  } catch (...) {
    std::rethrow_exception(share(std::current_exception()));
  }
  exchange(topic);
}

std::exception_ptr Peers::share(const std::exception_ptr& failure) {
  if (!transport_ || failure == shared_) return failure;
  try {
    return shared_ = failure_in(trade(message_of(kFailing, describe(failure))));
  } catch (const Error&) {
    return failure;  // there is no one left to tell
  }
}

void Peers::use(const std::function<void(Transport&, const Transport::Patience&)>& work) {
  check();
  try {
    work(*transport_, [this, since = Clock::now()] { check_time(since); });
  } catch (const std::exception& error) {
    lose(error.what());
    throw;
  }
}

void Peers::lose(const std::string& reason) {
  if (!transport_) return;
  std::call_once(losing_, [&] { why_lost_ = reason; });
  lost_ = true;
}

void Peers::check() const {
  if (lost_) throw Error(why_lost_);
}

void Peers::check_time(Clock::time_point since) const {
  check();
  if (std::chrono::duration<double>(Clock::now() - since).count() > timeout_seconds)
    fail("another rank is gone or stuck: no answer came within the timeout of {:g} s", timeout_seconds.load());
}

void Peers::check_wait(Clock::time_point since) {
  use([&](Transport& transport, const Transport::Patience& /*patience*/) {
    transport.check();
    check_time(since);
  });
}

}  // namespace snug
