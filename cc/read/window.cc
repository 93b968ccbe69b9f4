#include "cc/read/window.h"

#include <algorithm>
#include <cmath>

#include "cc/base/background.h"
#include "cc/frame/crc32c.h"

namespace tfs {
namespace {

// Longer runs are cut, so that several threads can read or inflate them.
constexpr uint64_t kPieceBytes = 1 << 20;
// Records are checked and passed on in groups that stay in the nearest cache.
constexpr uint64_t kGroupBytes = 8 << 10;
constexpr int64_t kMaxGroupSize = 32;
constexpr uint64_t kCacheLine = 64;
// Past this much of a record, the CPU's own prefetching takes over.
constexpr uint64_t kMaxPrefetchBytes = 2 << 10;

}  // namespace

void Window::Reset(Selection selection, const Weight& weight) {
  record_bytes_ = std::max<uint64_t>(set_.record_bytes(), weight.own / selection.size);
  const uint64_t piece_bytes =
      std::max(set_.is_remote() ? 2 * kRemoteReadBytes : kPieceBytes, 8 * set_.restart_bytes());
  const int64_t most = std::max<uint64_t>(piece_bytes / record_bytes_, 1);
  pieces_.clear();
  size_t slots = 0;
  for (Range places : selection.places) {
    while (places.size() > 0) {
      const int64_t readable = set_.EndOfRead(places.begin) - places.begin;
      const int64_t count = std::min({places.size(), readable, most});
      pieces_.push_back({{places.begin, places.begin + count}, slots});
      slots += count;
      places.begin += count;
    }
  }
  memory_.resize(pieces_.size());
  frames_.resize(slots);
  draw_picks_ = std::move(selection.draw_picks);
  if (!draw_picks_) picks_ = std::move(selection.picks);
  size_ = selection.size;
  retries_.clear();
  next_task_ = 0;
  unfinished_tasks_ = 1 + pieces_.size();
  error_ = {};
}

uint64_t Window::capacity() const {
  uint64_t bytes = 0;
  for (const Buffer& buffer : memory_) bytes += buffer.capacity();
  return bytes;
}

Status Window::RunTask(size_t task) {
  if (task == 0) {
    if (draw_picks_) draw_picks_(&picks_);
    return {};
  }
  const Piece& piece = pieces_[task - 1];
  Buffer& memory = memory_[task - 1];
  // Otherwise each buffer would in time grow to the size of the largest piece.
  const uint64_t usual = piece.places.size() * record_bytes_ + 2 * kCompressedSpanBytes;
  if (memory.capacity() > 4 * usual) memory.Release();
  const Status status = set_.Read(piece.places, &memory, &frames_[piece.first_slot]);
  if (status.code() != Code::kDataLoss) return status;
  std::fill_n(&frames_[piece.first_slot], piece.places.size(), nullptr);
  return {};
}

bool Window::RunNextTask(size_t limit) {
  size_t task = next_task_;
  do {
    if (task >= limit) return false;
  } while (!next_task_.compare_exchange_weak(task, task + 1));
  const Status status = Guarded([&] { return RunTask(task); });
  const std::lock_guard lock(mutex_);
  if (!status.ok() && (error_.ok() || task < failed_task_)) {
    error_ = status;
    failed_task_ = task;
  }
  if (--unfinished_tasks_ == 0) loaded_.notify_all();
  return true;
}

void Window::LoadInBackground(const std::shared_ptr<Window>& window) {
  const size_t num_tasks = 1 + window->pieces_.size();
  for (size_t i = 0; i < num_tasks; ++i) {
    OfferToBackground([weak = std::weak_ptr(window), num_tasks] {
      if (const std::shared_ptr<Window> alive = weak.lock()) alive->RunNextTask(num_tasks);
    });
  }
}

void Window::LoadAhead(double fraction) {
  const size_t limit = std::ceil(std::min(fraction, 1.0) * (1 + pieces_.size()));
  while (RunNextTask(limit)) {
  }
}

Status Window::Load() {
  LoadAhead(1);
  std::unique_lock lock(mutex_);
  loaded_.wait(lock, [this] { return unfinished_tasks_ == 0; });
  return error_;
}

Status Window::Give(Range records, RecordSink& sink) {
  const int64_t group = std::clamp<int64_t>(kGroupBytes / set_.record_bytes(), 1, kMaxGroupSize);
  const uint64_t prefetch_bytes = std::min(set_.record_bytes() + kCacheLine, kMaxPrefetchBytes);
  const char* frames[kMaxGroupSize];
  std::string_view payloads[kMaxGroupSize];
  for (int64_t first = records.begin; first < records.end; first += group) {
    const size_t count = std::min(group, records.end - first);
    for (size_t i = 0; i < count; ++i) {
      // Picked records lie anywhere. So the next group is fetched, and the pointers of the one
      // after.
      const int64_t next = first + group + i;
      if (!picks_.empty() && next + group < records.end) {
        __builtin_prefetch(&frames_[picks_[next + group]]);
        const auto ahead = reinterpret_cast<uintptr_t>(frames_[picks_[next]]);
        for (uint64_t at = 0; at < prefetch_bytes; at += kCacheLine) {
          __builtin_prefetch(reinterpret_cast<const char*>(ahead + at));
        }
      }
      frames[i] = frames_[SlotOf(first + i)];
      if (frames[i] == nullptr)
        TFS_RETURN_IF_ERROR(ReadBesideDamage(SlotOf(first + i), &frames[i]));
    }
    const size_t sound = set_.has_crcs() ? CountSoundFrames(frames, count) : count;
    if (sound != count) {
      const char* const part = LengthIsSound(frames[sound]) ? "data" : "length";
      return Blame(first + sound, DataLoss("its ", part, " fails the CRC"));
    }
    for (size_t i = 0; i < count; ++i) {
      payloads[i] = {frames[i] + kFrameHeader, FrameSize(frames[i]) - kFrameOverhead};
    }
    size_t refused = 0;
    if (const Status status = sink.Add(payloads, count, &refused); !status.ok()) {
      return Blame(first + refused, status);
    }
  }
  return {};
}

const Window::Piece& Window::PieceOf(size_t slot) const {
  const auto starts_later = [](size_t at, const Piece& piece) { return at < piece.first_slot; };
  return std::upper_bound(pieces_.begin(), pieces_.end(), slot, starts_later)[-1];
}

// Tries ever smaller halves of a damaged piece, so that its sound records cost only a few reads.
[[gnu::cold]] Status Window::ReadBesideDamage(size_t slot, const char** frame) {
  const std::lock_guard lock(mutex_);
  const Piece& piece = PieceOf(slot);
  const int64_t place = piece.places.begin + (slot - piece.first_slot);
  for (Range places = piece.places;;) {
    const int64_t middle = places.begin + places.size() / 2;
    (place < middle ? places.end : places.begin) = middle;
    const auto [entry, is_new] = retries_.try_emplace({places.begin, places.end});
    Retry& retry = entry->second;
    if (is_new) {
      retry.status = Guarded([&] {
        retry.frames.resize(places.size());
        return set_.Read(places, &retry.memory, retry.frames.data());
      });
    }
    if (retry.status.ok()) {
      *frame = retry.frames[place - places.begin];
      return {};
    }
    retry.memory.Release();
    if (places.size() == 1 || retry.status.code() != Code::kDataLoss) return retry.status;
  }
}

[[gnu::cold]] Status Window::Blame(int64_t record, const Status& status) const {
  const size_t slot = SlotOf(record);
  const Piece& piece = PieceOf(slot);
  return set_.Blame(piece.places.begin + (slot - piece.first_slot), status);
}

}  // namespace tfs
