#include "snug/planner/search/refine.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numbers>
#include <utility>

#include "snug/planner/search/repair.h"

namespace snug::search {
namespace {

constexpr int kWalks = 6;
constexpr int kFetchesPerTrip = 32;  // a fetch that hides costs as little as that

/// Pricing takes time for every state, so those that stay on the device are left out.
Problem with_streamed_only(Problem problem, const Streamed& streamed) {
  std::vector<int> numbers(problem.states, -1);
  problem.states = 0;
  for (size_t state = 0; state < streamed.size(); ++state) {
    if (streamed[state] > 0) numbers[state] = problem.states++;
  }
  for (Task& task : problem.tasks) {
    for (StateUse& use : task.states) use.state = numbers[use.state];
    std::erase_if(task.states, [](const StateUse& use) { return use.state < 0; });
  }
  return problem;
}

/// The orders that no other beats on both memory and price.
class Front {
 public:
  explicit Front(const Link& link) : link_(link) {}

  void offer(const Order& order, const Offloading& one, bool is_new) {
    const auto above = by_peak_.upper_bound(one.peak_bytes);
    if (above != by_peak_.begin() && price(std::prev(above)->second.priced.offloading) <= price(one)) return;
    auto next = std::next(by_peak_.insert_or_assign(one.peak_bytes, Entry{{order, one}, is_new}).first);
    while (next != by_peak_.end() && price(next->second.priced.offloading) >= price(one)) next = by_peak_.erase(next);
  }

  /// Or the lowest, if none is.
  const Priced& best_within(int64_t cap) const {
    const auto above = by_peak_.upper_bound(cap);
    return (above == by_peak_.begin() ? above : std::prev(above))->second.priced;
  }

  /// Thinned, as each may have to be packed.
  std::vector<Priced> new_ones() const {
    constexpr double kNoticeable = 1.001;
    std::vector<Priced> kept;
    for (const auto& [peak, entry] : by_peak_) {
      if (entry.is_new &&
          (kept.empty() || kNoticeable * price(entry.priced.offloading) < price(kept.back().offloading)))
        kept.push_back(entry.priced);
    }
    return kept;
  }

  double price(const Offloading& one) const { return link_.price(one.cost, one.host_bytes); }

 private:
  struct Entry {
    Priced priced;
    bool is_new = false;
  };

  Link link_;
  std::map<int64_t, Entry> by_peak_;
};

/// The timeline holds the walk's order with a fetch wherever a copy back starts, so that its moves see the memory much
/// as the offloading leaves it. They only propose, and the true price decides.
class Refiner {
 public:
  Refiner(const Problem& problem, const Streamed& streamed, const Link& link, const RefineOptions& options)
      : problem_(with_streamed_only(problem, streamed)),
        streamed_(streamed),
        link_(link),
        options_(options),
        graph_(problem_, link.cost_per_byte / kFetchesPerTrip),
        random_(options.seed ^ Random(options.low).bits()),
        timeline_(graph_, graph_.given_order()),
        repairer_(timeline_, random_),
        front_(link) {
    std::erase(streamed_, 0);
    for (const Task& task : problem.tasks) base_cost_ += task.cost;
  }

  Refined run(std::span<const Priced> starts) {
    for (const Priced& start : starts) front_.offer(start.order, start.offloading, false);
    const int64_t work = work_per_walk();
    const double first_place = random_.unit();
    for (int i = 0; i < kWalks && work > 0; ++i) {
      const double place = std::fmod(first_place + i * std::numbers::phi, 1.0);
      walk(options_.low + std::llround(place * static_cast<double>(options_.high - options_.low)), work);
    }
    return {front_.new_ones(), wanted_host_bytes_};
  }

 private:
  /// Less where fitting adds little time, as little can be saved.
  int64_t work_per_walk() const {
    const double added = base_cost_ > 0 ? front_.best_within(options_.low).offloading.cost / base_cost_ - 1 : 0;
    const double tasks = graph_.size();
    return std::llround(std::min(5e6, tasks * tasks * std::max(tasks / 16, 8.0)) * std::min(4 * added, 1.0));
  }

  void walk(int64_t cap, int64_t work) {
    constexpr double kHeat = 0.003;  // of the time that fitting adds
    constexpr double kPricePerExcess = 5;
    const auto score = [&](const Offloading& one) {
      const auto excess = static_cast<double>(std::max<int64_t>(0, one.peak_bytes - cap));
      return front_.price(one) * (1 + kPricePerExcess * excess / static_cast<double>(cap + 1));
    };
    const int64_t deadline = timeline_.work() + work;
    Priced now = front_.best_within(random_.one_in(2) ? cap : near(cap, 0.1));
    now.offloading.cap = cap;
    price(now);
    load(with_fetches(now.order));
    while (timeline_.work() < deadline) {
      const double left = static_cast<double>(deadline - timeline_.work()) / static_cast<double>(work);
      const double allowed =
          score(now.offloading) + kHeat * left * (now.offloading.cost - base_cost_) * random_.exponential();
      std::optional<Priced> next = propose(now, cap);
      if (next && cost_of(problem_, next->order) < allowed && score(price(*next)) <= allowed) {
        now = std::move(*next);
        load(with_fetches(now.order));
      } else if (std::exchange(is_committed_, false)) {
        load(loaded_);
      } else {
        timeline_.undo();
      }
    }
  }

  std::optional<Priced> propose(Priced priced, int64_t cap) {
    constexpr int kPaces = 3;  // all but the roomy one
    timeline_.add_work(timeline_.size());
    if (graph_.has_fetches() && random_.one_in(7)) {
      priced.offloading.cap = random_.one_in(2) ? cap : std::min(cap, near(cap, 0.05));
      priced.offloading.pace = static_cast<Pace>(random_.below(kPaces));
      return priced;
    }
    if (!edit(near(random_.one_in(3) ? timeline_.peak() : cap, random_.one_in(2) ? 0 : 0.08))) return std::nullopt;
    Order order = timeline_.order();
    std::erase_if(order, [&](int node) { return node >= graph_.size(); });
    if (order == priced.order) return std::nullopt;
    return Priced{std::move(order), priced.offloading};
  }

  bool edit(int64_t budget) {
    const std::vector<Run> repeats = repairer_.list_repeats();
    const int64_t repeat_cost = (timeline_.cost() - graph_.base_cost) / (1 + std::ssize(repeats));
    // How much of a new fetch would hide is not known, so it is anything from none of it to nearly all.
    const int kind = random_.below(6);
    repairer_.price_fetches(kind % 2 == 0 ? INFINITY : 2 * kFetchesPerTrip >> random_.below(6));
    if (kind < 3 && !repeats.empty()) return repairer_.recreate(budget, timeline_.cost() + 3 * repeat_cost, repeats);

    // A larger step changes what waits on the host, and lets the repeats settle around that.
    std::vector<Run> fetches = repeats;
    std::erase_if(fetches, [&](Run run) { return !timeline_.is_fetch(run); });
    int64_t squeezed = budget;
    if (kind < 5 && !fetches.empty()) {
      timeline_.erase(fetches[random_.below(std::ssize(fetches))]);
    } else {
      squeezed = std::llround(static_cast<double>(std::min(budget, timeline_.peak())) * (1 - 0.1 * random_.unit()));
    }
    if (!repairer_.repair(squeezed, random_style(random_), timeline_.cost() + 30 * repeat_cost)) return false;
    repairer_.price_fetches(INFINITY);
    repairer_.prune(budget);
    repairer_.improve(budget, int64_t{100} * timeline_.size());
    is_committed_ = true;
    return true;
  }

  int64_t near(int64_t bytes, double spread) {
    return std::llround(static_cast<double>(bytes) * random_.factor(spread));
  }

  /// Fills in what follows from its cap and pace.
  const Offloading& price(Priced& priced) {
    timeline_.add_work(20 * std::ssize(priced.order));
    Offloading& one = priced.offloading;
    if (link_.cost_per_byte > 0) {
      absences_ = choose_absences(IdleTimes(problem_, priced.order), streamed_, link_, one.cap, one.pace);
    } else {
      absences_.peak_bytes = peak_of(problem_, priced.order);
    }
    wanted_host_bytes_ = std::max(wanted_host_bytes_, absences_.wanted_host_bytes);
    one.peak_bytes = absences_.peak_bytes;
    one.host_bytes = absences_.host_bytes;
    one.copies = absences_.copies;
    one.cost = cost_of(problem_, priced.order) + absences_.added_cost;
    if (one.cost >= options_.least_cost(one.peak_bytes)) front_.offer(priced.order, one, true);
    return one;
  }

  /// Of the order that was priced last.
  Order with_fetches(const Order& order) const {
    std::vector<std::pair<int, int>> fetches;  // a step, and what goes before it
    for (const Absence& absence : absences_.list) {
      if (absence.buffer >= problem_.states && absence.back && graph_.has_fetches())
        fetches.emplace_back(absence.back->first, graph_.fetch_of(order[absence.written]));
    }
    std::ranges::sort(fetches);
    fetches.erase(std::unique(fetches.begin(), fetches.end()), fetches.end());
    Order merged;
    auto fetch = fetches.begin();
    for (int step = 0; step < std::ssize(order); ++step) {
      for (; fetch != fetches.end() && fetch->first == step; ++fetch) merged.push_back(fetch->second);
      merged.push_back(order[step]);
    }
    return merged;
  }

  void load(Order order) {
    loaded_ = std::move(order);
    timeline_.assign(loaded_);
    is_committed_ = false;
  }

  Problem problem_;
  Streamed streamed_;
  Link link_;
  RefineOptions options_;
  TaskGraph graph_;
  Random random_;
  Timeline timeline_;
  Repairer repairer_;
  Front front_;
  double base_cost_ = 0;
  int64_t wanted_host_bytes_ = 0;
  Absences absences_;          // of the order that was priced last
  Order loaded_;               // the walk's order, with its fetches
  bool is_committed_ = false;  // so that undoing would not lead back to that
};

}  // namespace

int64_t band_floor(int band) {
  constexpr std::array<int64_t, 6> kEighteenths{18, 20, 23, 26, 29, 32};
  return (kEighteenths[band % 6] << (band / 6)) / 18;
}

int band_of(int64_t bytes) {
  int band = 0;
  while (band_floor(band + 1) <= bytes) ++band;
  return band;
}

bool is_worth_refining(const Problem& problem) { return problem.tasks.size() <= 1000; }

Refined refine(const Problem& problem, const Streamed& streamed, const Link& link, std::span<const Priced> starts,
               const RefineOptions& options) {
  return Refiner(problem, streamed, link, options).run(starts);
}

}  // namespace snug::search
