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

uint64_t WindowBytes(const Records& set, const Order& order) {
  return order.window_size() * set.record_bytes();
}

}  // namespace

Pass::Pass(std::shared_ptr<const Records> set, const OrderOptions& options, bool reads_ahead)
    : set_(std::move(set)),
      order_(*set_, options),
      reads_ahead_(reads_ahead && !set_->is_remote() && order_.window_size() > 1 &&
                   WindowBytes(*set_, order_) >= kLargeWindowBytes),
      windows_ahead_(reads_ahead && set_->is_remote()
                         ? std::max<int64_t>(kAheadBytes / WindowBytes(*set_, order_), 1)
                         : 0) {}

std::shared_ptr<Window> Pass::NewWindow(Selection selection) {
  std::unique_ptr<Window> window;
  if (const std::lock_guard lock(spares_->mutex); !spares_->windows.empty()) {
    window = std::move(spares_->windows.back());
    spares_->windows.pop_back();
  }
  if (window == nullptr) window = std::make_unique<Window>(set_);
  window->Reset(std::move(selection));
  const size_t most_spares = 1 + kIdleBytes / WindowBytes(*set_, order_);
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

std::list<Pass::Entry>::iterator Pass::Find(int64_t number) {
  return std::find_if(entries_.begin(), entries_.end(),
                      [number](const Entry& known) { return known.number == number; });
}

// A window is forgotten once all its records have been asked for. Some never are, as where a pass
// starts in the middle, so the oldest ones go too.
std::list<Pass::Entry>::iterator Pass::Add(int64_t number) {
  const size_t most = 2 + 2 * windows_ahead_ + kIdleBytes / 4 / WindowBytes(*set_, order_);
  for (auto old = entries_.begin(); old != entries_.end() && entries_.size() >= most;) {
    old = old->window.use_count() == 1 && old->number != number - 1 ? entries_.erase(old) : ++old;
  }
  std::shared_ptr<Window> window = NewWindow(order_.Select(number));
  return entries_.insert(entries_.end(), {number, window, window->size()});
}

std::shared_ptr<Window> Pass::Acquire(int64_t number, int64_t num_read) {
  const std::lock_guard lock(mutex_);
  auto entry = Find(number);
  if (entry == entries_.end()) {
    entry = Add(number);
    last_begun_ = number;
  }
  std::shared_ptr<Window> window = entry->window;
  if ((entry->unread -= num_read) <= 0) entries_.erase(entry);
  const int64_t last = std::min(number + windows_ahead_, (size() - 1) / order_.window_size());
  while (windows_ahead_ > 0 && last_begun_ < last) {
    if (Find(++last_begun_) == entries_.end()) Add(last_begun_);
  }
  return window;
}

Status Pass::Read(Range positions, RecordSink& sink, HeldWindows* held) {
  const int64_t window_size = order_.window_size();
  while (positions.size() > 0) {
    const int64_t number = positions.begin / window_size, first = positions.begin % window_size;
    const int64_t count = std::min(positions.size(), window_size - first);
    std::shared_ptr<Window> window = Acquire(number, count);
    TFS_RETURN_IF_ERROR(window->Load());
    TFS_RETURN_IF_ERROR(window->Give({first, first + count}, sink));
    if (sink.keeps_views()) held->push_back(window);
    window.reset();
    positions.begin += count;
    if (reads_ahead_ && positions.size() == 0 && (number + 1) * window_size < size() &&
        first + count < window_size) {
      Acquire(number + 1, 0)->LoadAhead(static_cast<double>(first + count) / window_size);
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
