#include "cc/read/record_set.h"

#include <algorithm>

#include "cc/base/background.h"
#include "cc/read/file_scan.h"

namespace tfs {
namespace {

// Far more than any storage holds, and small enough that no product below overflows.
constexpr uint64_t kMaxRecords = uint64_t{1} << 46;
constexpr uint64_t kMaxBytes = uint64_t{1} << 56;

}  // namespace

Status RecordSet::Describe(const std::vector<std::string>& paths,
                           const std::vector<std::string>& index_paths,
                           const std::vector<int64_t>& numbers,
                           std::vector<ShardDescription>* descriptions) {
  if (index_paths.size() != paths.size() || numbers.size() != paths.size() * kNumbersPerFile) {
    return InvalidArgument("each file needs an index's path and ", kNumbersPerFile, " numbers");
  }
  for (size_t i = 0; i < paths.size(); ++i) {
    const auto at = [&](size_t field) -> uint64_t { return numbers[i * kNumbersPerFile + field]; };
    if (at(0) > 2) return InvalidArgument(paths[i], ": its compression is unknown");
    const SeekIndexSummary index = {at(6), at(7) & ~kIndexIsScan};
    descriptions->push_back({paths[i], static_cast<Compression>(at(0)), at(1), at(2), at(3), at(4),
                             at(5), index_paths[i], index, (at(7) & kIndexIsScan) != 0});
  }
  return {};
}

Status RecordSet::Open(std::vector<ShardDescription> descriptions, const ReadableOpener& open,
                       std::vector<std::unique_ptr<SeekIndex>> indexes,
                       std::shared_ptr<const RecordSet>* out) {
  auto set = std::make_shared<RecordSet>();
  set->has_crcs_ = true;
  uint64_t file_bytes = 0, stream_bytes = 0;
  bool has_flushes = false, has_marks = false;
  for (const ShardDescription& file : descriptions) {
    if (file.records > kMaxRecords - set->size() || file.bytes > kMaxBytes - file_bytes ||
        file.stream_bytes > kMaxBytes - stream_bytes) {
      return InvalidArgument(file.path, " cannot have ", file.records, " records in ", file.bytes,
                             " bytes");
    }
    set->starts_.push_back(set->size_ += file.records);
    file_bytes += file.bytes;
    stream_bytes += file.stream_bytes;
    if (file.compression != Compression::kNone) {
      // The shuffle follows from this, so it must not matter whether a scan has been saved.
      (file.index_path.empty() || file.index_is_scan ? has_marks : has_flushes) = true;
    }
  }
  set->record_bytes_ =
      std::max<uint64_t>(stream_bytes / std::max<int64_t>(set->size(), 1), kFrameOverhead);
  if (has_flushes) set->restart_bytes_ = kRestartBytes;
  if (has_marks) set->restart_bytes_ = std::max(kMarkBytes, stream_bytes / kMaxMarks);

  indexes.resize(descriptions.size());
  for (size_t i = 0; i < descriptions.size(); ++i) {
    set->has_slow_indexes_ |= descriptions[i].index_path.empty() && indexes[i] == nullptr;
    set->files_.emplace_back(std::move(descriptions[i]), open, file_bytes, std::move(indexes[i]));
    set->is_remote_ |= set->files_.back().is_remote();
  }
  TFS_RETURN_IF_ERROR(set->AddGroups());
  *out = std::move(set);
  return {};
}

Status RecordSet::AddGroups() {
  while (groups_.size() < files_.size()) {
    const int64_t first = groups_.size();
    const ShardDescription& head = files_[first].description();
    const uint64_t width = std::max<uint64_t>(head.dealt_to, 1);
    bool sound = width <= files_.size() - first;
    for (uint64_t i = 0; sound && i < width; ++i) {
      const uint64_t rows = starts_[first + width] - starts_[first];
      sound = files_[first + i].description().records == (rows + width - 1 - i) / width;
    }
    if (!sound) return InvalidArgument(head.path, ": its shards cannot have been dealt in turn");
    groups_.resize(first + width, {first, first + static_cast<int64_t>(width)});
    widest_deal_ = std::max<int64_t>(widest_deal_, width);
  }
  return {};
}

size_t RecordSet::FileAt(int64_t place) const {
  return std::upper_bound(starts_.begin(), starts_.end(), place) - starts_.begin() - 1;
}

// A group's rows and its places cover the same numbers, so either finds the group.
int64_t RecordSet::PlaceOf(int64_t row) const {
  if (widest_deal_ == 1) return row;
  const Range group = groups_[FileAt(row)];
  const int64_t within = row - starts_[group.begin];
  return starts_[group.begin + within % group.size()] + within / group.size();
}

int64_t RecordSet::RowOf(int64_t place) const {
  const int64_t file = FileAt(place);
  const Range group = groups_[file];
  return starts_[group.begin] + (place - starts_[file]) * group.size() + file - group.begin;
}

Range RecordSet::FirstPlaces(Range positions, int64_t tile) const {
  const Range group = groups_[FileAt(positions.begin)];
  const int64_t width = group.size(), rows = starts_[group.end] - starts_[group.begin];
  if (width == 1) return {positions.begin, std::min(positions.end, starts_[group.end])};
  int64_t within = positions.begin - starts_[group.begin];
  const int64_t round = std::min(within, rows - rows % (tile * width)) / (tile * width);
  within -= round * tile * width;
  // In the last round the tiles are shorter, and the first few have one record more than the rest.
  const int64_t left = std::min(rows - round * tile * width, tile * width);
  int64_t file = 0, size = left / width + 1;
  if (const int64_t longer = left % width; within >= longer * size) {
    within -= longer * size--;
    file = longer;
  }
  const int64_t place = starts_[group.begin + file + within / size] + round * tile + within % size;
  return {place, place + std::min(size - within % size, positions.size())};
}

RecordSet::Run RecordSet::FirstRun(Range rows) const {
  const Range group = groups_[FileAt(rows.begin)];
  return {{rows.begin, std::min(rows.end, starts_[group.end])}, group.size()};
}

Weight RecordSet::Weigh(Range places) const {
  Weight weight;
  for (size_t file = FileAt(places.begin); starts_[file] < places.end; ++file) {
    const int64_t start = starts_[file];
    const Range own = Overlap(places, {start, starts_[file + 1]});
    if (own.size() > 0) weight += files_[file].Weigh({own.begin - start, own.end - start});
  }
  return weight;
}

void RecordSet::Foresee(Range places) const {
  if (!is_remote_ && !has_slow_indexes_) return;
  for (size_t file = FileAt(places.begin); starts_[file] < places.end; ++file) {
    if (!files_[file].ClaimSlowIndex()) continue;
    OfferToBackground([weak = weak_from_this(), file] {
      if (const auto set = weak.lock()) set->files_[file].Weigh({0, 0});
    });
  }
}

Status RecordSet::Read(Range places, Buffer* memory, const char** frames) const {
  const size_t file = FileAt(places.begin);
  const int64_t first = places.begin - starts_[file];
  return files_[file].Read({first, first + places.size()}, memory, frames);
}

Status RecordSet::Blame(int64_t place, const Status& status) const {
  const ShardReader& file = files_[FileAt(place)];
  const int64_t number = place - starts_[FileAt(place)];
  if (status.code() == Code::kDataLoss) return file.Damaged(number, status.message());
  return Status(status.code(),
                Concat(file.description().path, ": record ", number, ": ", status.message()));
}

}  // namespace tfs
