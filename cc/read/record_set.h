#ifndef TFS_CC_READ_RECORD_SET_H_
#define TFS_CC_READ_RECORD_SET_H_

#include <cstdint>
#include <deque>
#include <vector>

#include "cc/read/shard_reader.h"

namespace tfs {

// The records of a list of files. It has two ways to number them. A "row" counts in the written
// order, and a "place" counts through one file after the other. They differ only where records
// were dealt to shards in turn.
class RecordSet {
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

  int64_t size() const { return starts_.back(); }
  uint64_t record_bytes() const { return record_bytes_; }  // On average, frame included.
  // The usual distance between the places where a compressed file can be entered, or else 0.
  uint64_t restart_bytes() const { return restart_bytes_; }
  // Whether any of the files is, so that reads should be few, large and early.
  bool is_remote() const { return is_remote_; }
  // The most files across which consecutive rows lie.
  int64_t widest_deal() const { return widest_deal_; }

  size_t FileAt(int64_t place) const;
  const ShardReader& file(size_t number) const { return files_[number]; }
  Range PlacesOfFile(size_t number) const { return {starts_[number], starts_[number + 1]}; }

  int64_t PlaceOf(int64_t row) const;

  // Consecutive rows that lie in one file, or in one group of dealt files.
  struct Run {
    Range rows;
    int64_t width;  // The next row in the same file comes this many rows later.
  };
  // The longest such run that begins where `rows` does.
  Run FirstRun(Range rows) const;

  // A third way to count, for a shuffle: `tile` records of one dealt file, then of the next, and so
  // on in turn. Blocks of that size then lie in one file each, yet follow the written order.
  // Returns the places of the longest consecutive run that begins where `positions` does.
  Range FirstPlaces(Range positions, int64_t tile) const;

 private:
  Status AddGroups();

  std::deque<ShardReader> files_;
  std::vector<int64_t> starts_ = {0};
  // For each file, the files that share its rows: itself, or its group of dealt ones.
  std::vector<Range> groups_;
  uint64_t record_bytes_ = 0;
  uint64_t restart_bytes_ = 0;
  int64_t widest_deal_ = 1;
  bool is_remote_ = false;
};

}  // namespace tfs

#endif  // TFS_CC_READ_RECORD_SET_H_
