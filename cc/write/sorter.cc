#include "cc/write/sorter.h"

#include <unistd.h>

#include <algorithm>
#include <future>

#include "cc/base/background.h"
#include "cc/frame/crc32c.h"
#include "cc/io/readable_file.h"

namespace tfs {
namespace {

constexpr int kBucketBits = 9;
constexpr size_t kNumBuckets = size_t{1} << kBucketBits;
constexpr size_t kReadBytes = 1 << 20;
constexpr int64_t kPrefetchRows = 4;

// In a bucket, a frame's header is "tagged": it has a length of 32 bits, then the split in one
// byte, then the row's number. That takes no more room, and the payload keeps its CRC.
uint64_t TaggedSize(const char* frame) { return Load<uint32_t>(frame) + kFrameOverhead; }
uint8_t SplitOf(const char* frame) { return frame[4]; }
uint64_t RowOf(const char* frame) { return Load<uint64_t>(frame + 4) >> 8; }

}  // namespace

// The records' own sizes would cost a cache miss each.
RecordSource::Piece SortedRun::Take(int64_t begin, uint64_t bytes) const {
  const int64_t count = std::min<int64_t>(bytes / record_bytes_ + 1, count_ - begin);
  return {{begin, begin + count}, count * record_bytes_};
}

Status SortedRun::Frame(Range rows, Buffer* out) const {
  const auto extend = CrcPaths().back().extend;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    if (row + kPrefetchRows < rows.end) __builtin_prefetch(entries_[row + kPrefetchRows].frame);
    const std::string_view frame(entries_[row].frame, TaggedSize(entries_[row].frame));
    char* const copy = out->Reserve(frame.size());
    Store<uint64_t>(frame.size() - kFrameOverhead, copy);
    Copy(frame.substr(kFrameHeader), Store(MaskCrc(extend(0, {copy, 8})), copy + 8));
    out->Extend(frame.size());
  }
  return {};
}

Sorter::Sorter(Options options, SortKey key, int used_bits)
    : options_(std::move(options)),
      key_(key),
      used_bits_(used_bits),
      tail_bytes_(std::max<size_t>(options_.memory_bytes / 2 / kNumBuckets, 1)),
      buckets_(kNumBuckets),
      mutexes_(kNumBuckets) {}

std::string Sorter::PathOf(size_t bucket) const {
  return Concat(options_.prefix, bucket, ".bucket");
}

Status Sorter::Damaged(size_t bucket) const {
  return DataLoss("the temporary file ", PathOf(bucket), " was changed during the shuffle");
}

Status Sorter::Add(char* frames, uint64_t count, uint64_t first_row, const uint8_t* splits) {
  if (splits != nullptr) has_splits_ = true;
  for (uint64_t i = 0; i < count; ++i) {
    const uint64_t size = FrameSize(frames);
    Store<uint64_t>((first_row + i) << 8 | (splits ? splits[i] : 0), frames + 4);
    TFS_RETURN_IF_ERROR(AddTagged({frames, size}));
    frames += size;
  }
  num_rows_ += count;
  return {};
}

Status Sorter::AddTagged(std::string_view frame) {
  const size_t number = key_(RowOf(frame.data())) << used_bits_ >> (64 - kBucketBits);
  const std::lock_guard lock(mutexes_[number]);
  Bucket& bucket = buckets_[number];
  ++bucket.count;
  bucket.tail.Reserve(tail_bytes_ - bucket.tail.size());
  // The file grows by whole tails, which the kernel can keep in a few large pages.
  while (bucket.tail.size() + frame.size() > tail_bytes_) {
    const size_t room = tail_bytes_ - bucket.tail.size();
    if (bucket.tail.size() == 0) {
      const size_t whole = frame.size() - frame.size() % tail_bytes_;
      TFS_RETURN_IF_ERROR(Spill(number, frame.substr(0, whole)));
      frame.remove_prefix(whole);
    } else {
      bucket.tail.Append(frame.substr(0, room));
      TFS_RETURN_IF_ERROR(Spill(number, bucket.tail.view()));
      bucket.tail.Clear();
      frame.remove_prefix(room);
    }
  }
  bucket.tail.Append(frame);
  return {};
}

Status Sorter::Spill(size_t number, std::string_view bytes) {
  Bucket& bucket = buckets_[number];
  if (bucket.file == nullptr) {
    TFS_RETURN_IF_ERROR(LocalFileOpener({false, false})(PathOf(number), &bucket.file));
  }
  bucket.file_bytes += bytes.size();
  return bucket.file->Append(bytes);
}

bool Sorter::FitsInMemory(size_t number) const {
  const Bucket& bucket = buckets_[number];
  // Sorting copies the entries.
  const uint64_t bytes = bucket.file_bytes + bucket.count * 2 * sizeof(SortedRun::Entry);
  return bytes <= options_.memory_bytes || bucket.count == 1 || used_bits_ + kBucketBits >= 64;
}

Status Sorter::Load(size_t number, Loaded* loaded) {
  const Bucket bucket = std::move(buckets_[number]);
  const size_t size = bucket.file_bytes + bucket.tail.size();
  // Growing it would for a moment hold both the old memory and the new.
  if (loaded->bytes.capacity() < size) {
    loaded->bytes.Release();
    loaded->bytes.Reserve(size + size / 8);
  }
  char* const begin = loaded->bytes.Reserve(size);
  if (bucket.file_bytes != 0) {
    size_t count;
    std::shared_ptr<ReadableFile> file = OpenLocalForReading(PathOf(number));
    TFS_RETURN_IF_ERROR(file->Read(0, bucket.file_bytes, begin, &count));
    if (count != bucket.file_bytes) return Damaged(number);
    unlink(PathOf(number).c_str());
    // The file is freed when it is closed, and that can wait for the disk.
    OfferToBackground([file = std::move(file)] {});
  }
  const char* const end = Copy(bucket.tail.view(), begin + bucket.file_bytes);

  std::vector<SortedRun::Entry>& entries = loaded->entries;
  entries.clear();
  entries.reserve(bucket.count);
  for (const char* frame = begin; frame != end; frame += TaggedSize(frame)) {
    const uint64_t left = end - frame;
    if (left < kFrameOverhead || TaggedSize(frame) > left) return Damaged(number);
    // The keys of a bucket agree in their top byte, so the split can take its place.
    const uint64_t split = has_splits_ ? SplitOf(frame) : 0;
    entries.push_back({split << 56 | key_(RowOf(frame)) << 8 >> 8, frame});
  }
  if (entries.size() != bucket.count) return Damaged(number);
  loaded->record_bytes = size / std::max<uint64_t>(bucket.count, 1);
  SortByKey(entries.data(), entries.data() + entries.size());
  return {};
}

Status Sorter::ScatterAgain(size_t number, const Receiver& receive) {
  Options options = options_;
  options.prefix += Concat(number, "-");
  Sorter inner(std::move(options), key_, used_bits_ + kBucketBits);
  inner.has_splits_ = has_splits_.load();
  TFS_RETURN_IF_ERROR(Spill(number, buckets_[number].tail.view()));
  const Bucket bucket = std::move(buckets_[number]);
  std::unique_ptr<ReadableFile> file = OpenLocalForReading(PathOf(number));
  Buffer piece;
  for (uint64_t offset = 0, wanted = kReadBytes; offset < bucket.file_bytes;) {
    TFS_RETURN_IF_ERROR(options_.keep_going());
    wanted = std::min(wanted, bucket.file_bytes - offset);
    char* const start = piece.Reserve(wanted);
    size_t count;
    TFS_RETURN_IF_ERROR(file->Read(offset, wanted, start, &count));
    if (count < std::max<uint64_t>(wanted, kFrameOverhead)) return Damaged(number);
    std::string_view rest(start, count);
    while (rest.size() >= kFrameOverhead && TaggedSize(rest.data()) <= rest.size()) {
      TFS_RETURN_IF_ERROR(inner.AddTagged(rest.substr(0, TaggedSize(rest.data()))));
      rest.remove_prefix(TaggedSize(rest.data()));
    }
    offset += count - rest.size();
    const uint64_t next = rest.size() >= kFrameOverhead ? TaggedSize(rest.data()) : 0;
    if (next > bucket.file_bytes - offset) return Damaged(number);
    wanted = std::max<uint64_t>(next, kReadBytes);
  }
  file.reset();
  unlink(PathOf(number).c_str());
  return inner.Drain(receive);
}

Status Sorter::Drain(const Receiver& receive) {
  Loaded loaded[2];
  std::future<Status> ahead;  // The next bucket is read and sorted while this one is written.
  for (size_t number = 0; number < kNumBuckets; ++number) {
    TFS_RETURN_IF_ERROR(options_.keep_going());
    Loaded& current = loaded[number % 2];
    if (!ahead.valid() && !FitsInMemory(number)) {
      for (Loaded& each : loaded) each = {};
      TFS_RETURN_IF_ERROR(ScatterAgain(number, receive));
      continue;
    }
    TFS_RETURN_IF_ERROR(ahead.valid() ? ahead.get() : Load(number, &current));
    if (const size_t next = number + 1;
        next < kNumBuckets && buckets_[next].file_bytes != 0 && FitsInMemory(next)) {
      ahead = std::async([this, next, &loaded] { return Load(next, &loaded[next % 2]); });
    }
    const SortedRun::Entry* const end = current.entries.data() + current.entries.size();
    for (const SortedRun::Entry* first = current.entries.data(); first != end;) {
      const auto same_split = [&](auto& entry) { return entry.key >> 56 == first->key >> 56; };
      const SortedRun::Entry* const last = std::partition_point(first, end, same_split);
      TFS_RETURN_IF_ERROR(receive(SortedRun(first, last - first, current.record_bytes)));
      first = last;
    }
  }
  return {};
}

Status Sorter::DrainInOrder(const Receiver& receive) {
  Options options = options_;
  options.prefix += "back-";
  Sorter back(std::move(options), SortKey::InOrder(num_rows_));
  TFS_RETURN_IF_ERROR(Drain([&](const SortedRun& run) {
    for (const SortedRun::Entry* entry = run.entries_; entry != run.entries_ + run.count_;
         ++entry) {
      TFS_RETURN_IF_ERROR(back.AddTagged({entry->frame, TaggedSize(entry->frame)}));
    }
    return Status();
  }));
  return back.Drain(receive);
}

}  // namespace tfs
