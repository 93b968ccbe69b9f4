#include "cc/read/pass.h"

#include <algorithm>

#include "cc/read/weigh.h"

namespace tfs {
namespace {

// Smaller windows load in less time than a consumer's own buffer covers.
constexpr uint64_t kLargeWindowBytes = 4 << 20;
// The most that is kept of windows that nobody is using, beyond two of them.
constexpr uint64_t kIdleBytes = 32 << 20;
// So much of remote files is on its way at once, or else one window.
constexpr uint64_t kAheadBytes = 48 << 20;
constexpr size_t kMostPlans = 256;

// Each part of a mixed window reads most of its small records again, so it needs room beyond those.
uint64_t HeavyBytes(const Order& order, uint64_t window_bytes) {
  const uint64_t mixed = order.mixed_bytes();
  return mixed == 0 ? std::max(2 * window_bytes, kLargeWindowBytes)
                    : mixed + std::max(mixed / 4, kIdleBytes);
}

}  // namespace

Pass::Pass(std::shared_ptr<const Records> set, const OrderOptions& options, bool reads_ahead)
    : given_(std::move(set)),
      order_(*given_, options),
      set_(order_.placement() ? given_->Placed(*order_.placement()) : given_),
      window_bytes_(order_.usual_window_size() * set_->record_bytes()),
      heavy_bytes_(HeavyBytes(order_, window_bytes_)),
      reads_ahead_(reads_ahead && !set_->is_remote() && order_.usual_window_size() > 1 &&
                   window_bytes_ >= kLargeWindowBytes),
      windows_ahead_(reads_ahead && set_->is_remote()
                         ? std::max<int64_t>(kAheadBytes / window_bytes_, 1)
                         : 0) {}

const Pass::Part& Pass::Plan::PartAt(int64_t turn) const {
  return *std::partition_point(parts.begin(), parts.end(),
                               [turn](const Part& part) { return part.turns.end <= turn; });
}

Pass::Plan& Pass::PlanAt(int64_t turn) {
  const auto known = plans_.upper_bound(turn);
  if (known != plans_.end() && known->second.turns.Has(turn)) return known->second;
  Plan plan;
  const Range turns = plan.turns = order_.WindowAt(turn);
  Selection selection = order_.Select(turns);
  if (const Weight weight = WeighSelection(*set_, selection); weight.Fits(heavy_bytes_)) {
    plan.parts = {{turns, weight}};
    plan.whole = std::move(selection);
  } else {
    plan.rows = RowsOf(*set_, std::move(selection));
    const auto note = [&](Range numbers, Selection, const Weight& own) {
      plan.parts.push_back({{turns.begin + numbers.begin, turns.begin + numbers.end}, own});
      return Status();
    };
    static_cast<void>(ForEachPart(*set_, plan.rows.data(), {0, turns.size()}, heavy_bytes_,
                                  Gaps::kWeighed, note));
  }
  if (plans_.size() == kMostPlans) plans_.erase(plans_.begin());
  return plans_[turns.end] = std::move(plan);
}

int64_t Pass::CountFitting(Range turns, double bytes) {
  const std::lock_guard lock(mutex_);
  int64_t turn = turns.begin;
  while (turn < turns.end) {
    const Part& part = PlanAt(turn).PartAt(turn);
    const double each = std::max(part.weight.own / part.turns.size(), 1.0);
    const int64_t count = std::min<double>(part.turns.end - turn, bytes / each);
    bytes -= count * each;
    turn += count;
    if (turn < part.turns.end) break;
  }
  return std::clamp<int64_t>(turn - turns.begin, 1, turns.size());
}

std::shared_ptr<Window> Pass::NewWindow(Selection selection, const Weight& weight,
                                        bool is_outsize) {
  std::unique_ptr<Window> window;
  if (const std::lock_guard lock(spares_->mutex); !spares_->windows.empty()) {
    window = std::move(spares_->windows.back());
    spares_->windows.pop_back();
    spares_->bytes -= window->capacity();
  }
  if (window == nullptr) window = std::make_unique<Window>(set_);
  window->Reset(std::move(selection), weight);
  const auto put_back = [spares = spares_, is_outsize](Window* done) {
    std::unique_ptr<Window> owned(done);
    if (is_outsize) return;
    const std::lock_guard lock(spares->mutex);
    if (!spares->windows.empty() && spares->bytes + done->capacity() > 2 * kIdleBytes) return;
    // If there is no memory for the list, the window is simply freed.
    static_cast<void>(Guarded([&] {
      spares->windows.push_back(std::move(owned));
      spares->bytes += done->capacity();
      return Status();
    }));
  };
  std::shared_ptr<Window> shared(window.release(), put_back);
  if (set_->is_remote()) Window::LoadInBackground(shared);
  return shared;
}

std::list<Pass::Entry>::iterator Pass::Find(int64_t turn) {
  return std::find_if(entries_.begin(), entries_.end(),
                      [turn](const Entry& known) { return known.turns.Has(turn); });
}

// A window is forgotten once all its records have been asked for. Some never are, as where a pass
// starts in the middle, so the oldest ones go too.
std::list<Pass::Entry>::iterator Pass::Add(int64_t turn) {
  Plan& plan = PlanAt(turn);
  const auto [turns, weight] = plan.PartAt(turn);
  Selection selection = plan.whole ? std::move(*plan.whole)
                                   : SelectRows(*set_, &plan.rows[turns.begin - plan.turns.begin],
                                                turns.size(), Gaps::kWeighed);
  const bool is_outsize = !plan.whole && order_.mixed_bytes() != 0;
  if (turns.end == plan.turns.end) plans_.erase(turns.end);

  const double bytes = std::max<double>(weight.read, window_bytes_);
  const size_t most = 2 + 2 * windows_ahead_ + kIdleBytes / 4 / bytes;
  for (auto old = entries_.begin(); old != entries_.end() && entries_.size() >= most;) {
    const bool is_idle = old->window.use_count() == 1 && old->turns.end != turns.begin;
    old = is_idle ? entries_.erase(old) : ++old;
  }
  std::shared_ptr<Window> window = NewWindow(std::move(selection), weight, is_outsize);
  return entries_.insert(entries_.end(),
                         {turns, weight.read, is_outsize, std::move(window), turns.size()});
}

// Adds the windows that are to load in the background, from this turn on.
void Pass::BeginAhead(int64_t turn) {
  const int64_t end = std::min(turn + windows_ahead_ * order_.usual_window_size(), size());
  double bytes = 0;
  for (const Entry& entry : entries_) {
    if (turn <= entry.turns.begin && entry.turns.end <= begun_end_) bytes += entry.bytes;
  }
  while (begun_end_ < end && bytes < kAheadBytes) {
    auto next = Find(begun_end_);
    if (next == entries_.end()) next = Add(begun_end_);
    begun_end_ = next->turns.end;
    bytes += next->bytes;
  }
}

// Returns the window of the first of `turns`, and counts those that it holds as read.
Pass::Entry Pass::Acquire(Range turns) {
  const std::lock_guard lock(mutex_);
  auto entry = Find(turns.begin);
  if (entry == entries_.end()) {
    entry = Add(turns.begin);
    begun_end_ = entry->turns.end;
  }
  entry->unread -= Overlap(turns, entry->turns).size();
  const Entry found = *entry;
  if (entry->unread <= 0) entries_.erase(entry);
  if (windows_ahead_ > 0) BeginAhead(found.turns.end);
  return found;
}

Status Pass::Read(Range turns, RecordSink& sink, HeldWindows* held) {
  while (turns.size() > 0) {
    Entry entry = Acquire(turns);
    const Range whole = entry.turns;
    const int64_t end = std::min(turns.end, whole.end);
    TFS_RETURN_IF_ERROR(entry.window->Load());
    TFS_RETURN_IF_ERROR(entry.window->Give({turns.begin - whole.begin, end - whole.begin}, sink));
    if (sink.keeps_views()) held->push_back(entry.window);
    entry.window.reset();
    turns.begin = end;
    if (reads_ahead_ && !entry.is_outsize && end < whole.end && whole.end < size()) {
      const double fraction = static_cast<double>(end - whole.begin) / whole.size();
      Acquire({whole.end, whole.end}).window->LoadAhead(fraction);
    }
  }
  return {};
}

Status Pass::ReadRows(const int64_t* rows, size_t count, RecordSink& sink, HeldWindows* held) {
  const auto give = [&](Range, Selection selection, const Weight& weight) {
    const std::shared_ptr<Window> window = NewWindow(std::move(selection), weight, false);
    TFS_RETURN_IF_ERROR(window->Load());
    TFS_RETURN_IF_ERROR(window->Give({0, window->size()}, sink));
    if (sink.keeps_views()) held->push_back(window);
    return Status();
  };
  // Each row can bring a gap of unwanted records with it. So many usually fit without halving.
  const int64_t most = 1 + kIdleBytes / (set_->record_bytes() + 2 * GapBytes(*set_));
  for (Range rest = {0, static_cast<int64_t>(count)}; rest.size() > 0; rest.begin += most) {
    const Range numbers = Overlap(rest, {rest.begin, rest.begin + most});
    TFS_RETURN_IF_ERROR(ForEachPart(*set_, rows, numbers, kIdleBytes, Gaps::kByMean, give));
  }
  return {};
}

}  // namespace tfs
