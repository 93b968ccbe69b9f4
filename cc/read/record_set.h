#ifndef TFS_CC_READ_RECORD_SET_H_
#define TFS_CC_READ_RECORD_SET_H_

#include <cstdint>
#include <deque>
#include <vector>

#include "cc/read/records.h"
#include "cc/read/shard_reader.h"

namespace tfs {

// The records of a list of files. Their places count through one file after the other.
class RecordSet : public Records, public std::enable_shared_from_this<RecordSet> {
 public:
  // The numbers by which Python and the op describe a file, in the order of ShardDescription.
  static constexpr size_t kNumbersPerFile = 8;
  // The last number has this bit, above the index's CRC, for `index_is_scan`.
  static constexpr uint64_t kIndexIsScan = uint64_t{1} << 32;
  static Status Describe(const std::vector<std::string>& paths,
                         const std::vector<std::string>& index_paths,
                         const std::vector<int64_t>& numbers,
                         std::vector<ShardDescription>* descriptions);

  // `indexes` is empty, or has an entry for each file, which may be null.
  static Status Open(std::vector<ShardDescription> descriptions, const ReadableOpener& open,
                     std::vector<std::unique_ptr<SeekIndex>> indexes,
                     std::shared_ptr<const RecordSet>* set);

  const ShardReader& file(size_t number) const { return files_[number]; }

  int64_t PlaceOf(int64_t row) const override;
  int64_t RowOf(int64_t place) const override;
  Run FirstRun(Range rows) const override;
  Range FirstPlaces(Range positions, int64_t tile) const override;
  int64_t EndOfRead(int64_t place) const override { return starts_[FileAt(place) + 1]; }
  Weight Weigh(Range places) const override;
  void Foresee(Range places) const override;
  Status Read(Range places, Buffer* memory, const char** frames) const override;
  Status Blame(int64_t place, const Status& status) const override;

 private:
  size_t FileAt(int64_t place) const;
  Status AddGroups();

  std::deque<ShardReader> files_;
  bool has_slow_indexes_ = false;
  std::vector<int64_t> starts_ = {0};
  // For each file, the files that share its rows: itself, or its group of dealt ones.
  std::vector<Range> groups_;
};

}  // namespace tfs

#endif  // TFS_CC_READ_RECORD_SET_H_
