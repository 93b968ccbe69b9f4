#include "cc/read/pass.h"

#include <algorithm>

namespace tfs {
namespace {

// Smaller windows load in less time than a consumer's own buffer covers.
constexpr uint64_t kLargeWindowBytes = 4 << 20;
// The most that is kept of windows that nobody is using, beyond two of them.
constexpr uint64_t kIdleBytes = 32 << 20;
// So much of remote files is on its way at once, or else one window.
constexpr uint64_t kAheadBytes = 48 << 20;

}  // namespace

Pass::Pass(std::shared_ptr<const Records> set, const OrderOptions& options, bool reads_ahead)
    : set_(std::move(set)),
      order_(*set_, options),
      window_bytes_(order_.usual_window_size() * set_->record_bytes()),
      reads_ahead_(reads_ahead && !set_->is_remote() && order_.usual_window_size() > 1 &&
                   window_bytes_ >= kLargeWindowBytes),
      windows_ahead_(reads_ahead && set_->is_remote()
                         ? std::max<int64_t>(kAheadBytes / window_bytes_, 1)
                         : 0) {}

std::shared_ptr<Window> Pass::NewWindow(Selection selection) {
  std::unique_ptr<Window> window;
  if (const std::lock_guard lock(spares_->mutex); !spares_->windows.empty()) {
    window = std::move(spares_->windows.back());
    spares_->windows.pop_back();
  }
  if (window == nullptr) window = std::make_unique<Window>(set_);
  window->Reset(std::move(selection));
  const size_t most_spares = 1 + kIdleBytes / window_bytes_;
  const auto put_back = [spares = spares_, most_spares](Window* done) {
    std::unique_ptr<Window> owned(done);
    const std::lock_guard lock(spares->mutex);
    if (spares->windows.size() >= most_spares) return;
    // If there is no memory for the list, the window is simply freed.
    static_cast<void>(Guarded([&] {
      spares->windows.push_back(std::move(owned));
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
  const Range turns = order_.WindowAt(turn);
  const size_t most = 2 + 2 * windows_ahead_ + kIdleBytes / 4 / window_bytes_;
  for (auto old = entries_.begin(); old != entries_.end() && entries_.size() >= most;) {
    const bool is_idle = old->window.use_count() == 1 && old->turns.end != turns.begin;
    old = is_idle ? entries_.erase(old) : ++old;
  }
  return entries_.insert(entries_.end(), {turns, NewWindow(order_.Select(turns)), turns.size()});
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
  const int64_t ahead = found.turns.end + windows_ahead_ * order_.usual_window_size();
  while (windows_ahead_ > 0 && begun_end_ < std::min(ahead, size())) {
    const auto next = Find(begun_end_);
    begun_end_ = (next == entries_.end() ? Add(begun_end_) : next)->turns.end;
  }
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
    if (reads_ahead_ && end < whole.end && whole.end < size()) {
      const double fraction = static_cast<double>(end - whole.begin) / whole.size();
      Acquire({whole.end, whole.end}).window->LoadAhead(fraction);
    }
  }
  return {};
}

Status Pass::ReadRows(const int64_t* rows, size_t count, RecordSink& sink, HeldWindows* held) {
  // Each row can bring a gap of unwanted records with it, so a window takes only so many rows.
  const size_t most = 1 + kIdleBytes / (set_->record_bytes() + 2 * GapBytes(*set_));
  for (size_t first = 0; first < count; first += most) {
    const std::shared_ptr<Window> window =
        NewWindow(SelectRows(*set_, rows + first, std::min(most, count - first)));
    TFS_RETURN_IF_ERROR(window->Load());
    TFS_RETURN_IF_ERROR(window->Give({0, window->size()}, sink));
    if (sink.keeps_views()) held->push_back(window);
  }
  return {};
}

}  // namespace tfs
