// The seek index of a shard: where its records lie, and a digest of them. Only the directory is
// held in memory, and a page is read whenever it is needed.
//
// A .seek file divides its shard into spans, which are runs of whole records. A span ends with the
// record that brings it to 4 KiB, or to 32 KiB in a compressed shard. Integers are unsigned and
// little-endian, and nothing is padded. Offsets and sizes count uncompressed bytes, with frames.
//
//   Pages      For each span: u32 records, u32 bytes, u32 digest. Every 128 spans are a page.
//   Directory  For each page: u64 number of its first record, u64 offset of that record,
//              u32 CRC32C of the page.
//   Restarts   For each restart point but the stream's start: u64 offset, u64 offset in the
//              compressed file.
//   Footer     u64 spans, u64 restarts, u64 records, u64 bytes, and "tfsseek2".
//
// A digest starts at 0. For each record it becomes (digest + crc) * 0x9E3779B1 modulo 2^32, where
// crc is the last four bytes of the frame. The other CRCs are not masked. The tail is all that
// follows the pages. The manifest vouches for the tail, the tail for each page, a page for its
// records' CRCs, and those for the data. That is how a reader notices a shard that was replaced.
//
// Another tool's stream has no restart points, so a scan makes up to 2,048 marks, at least 512 KiB
// apart. Such an index ends in "tfsseek3". It has the marks' windows between the pages and the
// directory, and the marks in place of the restarts.
//
//   Window     The up to 32 KiB before its mark, as a raw deflate stream.
//   Mark       u64 offset, u64 offset in the compressed file, u64 number of the bit at which its
//              deflate block begins, u32 first bit to read in its own byte, u32 bytes of its
//              window, u32 CRC32C of those.

#ifndef TFS_CC_FRAME_SEEK_INDEX_H_
#define TFS_CC_FRAME_SEEK_INDEX_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "cc/base/range.h"
#include "cc/compress/inflate.h"
#include "cc/frame/weight.h"
#include "cc/io/readable_file.h"

namespace tfs {

// A run of whole frames.
struct Span {
  uint32_t records = 0;
  uint32_t bytes = 0;
  // Made from the frames' own checksums. It ties the records to the index, and so to the manifest.
  uint32_t digest = 0;

  void Add(uint32_t frame_bytes, uint32_t footer) {
    ++records;
    bytes += frame_bytes;
    digest = (digest + footer) * 0x9E3779B1;
  }
  bool operator==(const Span& other) const {
    return records == other.records && bytes == other.bytes && digest == other.digest;
  }
};

// A span ends with the record that brings it to this size. The index then takes 0.3% of the data.
inline constexpr uint32_t kSpanBytes = 4 << 10;
// Inflating up to a record costs far more than passing over a longer span.
inline constexpr uint32_t kCompressedSpanBytes = 32 << 10;

// What a manifest says of an index.
struct SeekIndexSummary {
  uint64_t bytes = 0;
  uint64_t crc32c = 0;  // Of all that follows the pages, which includes the pages' checksums.
};

class SeekIndexBuilder {
 public:
  explicit SeekIndexBuilder(uint32_t span_bytes) : span_bytes_(span_bytes) {}

  void AddFrame(uint32_t frame_bytes, uint32_t footer) {
    span_.Add(frame_bytes, footer);
    if (span_.bytes >= span_bytes_) EndSpan();
  }
  // `frames` is whole frames.
  void AddFrames(std::string_view frames);

  // Adds the next restart that a scan has found, as Inflater::Mark() gave it.
  void AddMark(const Restart& restart, std::string_view window);

  // Ends the index. `restarts` are the full flushes of a compressed shard, in order. An index has
  // either those or marks.
  SeekIndexSummary Finish(const std::vector<Restart>& restarts);

  // The index's next bytes. The caller may take them away at any time.
  Buffer& output() { return output_; }

 private:
  void EndSpan();
  void EndPage();

  const uint32_t span_bytes_;
  Span span_;
  std::vector<Span> page_;
  Buffer directory_;
  Buffer marks_;
  Buffer windows_;
  Buffer output_;
  uint64_t num_spans_ = 0;
  uint64_t num_records_ = 0;  // In the pages that have ended, as is `num_bytes_`.
  uint64_t num_bytes_ = 0;
};

// The spans that hold some records.
struct Extent {
  int64_t first_record = 0;
  uint64_t offset = 0;
  uint64_t bytes = 0;
  std::vector<Span> spans;
};

// Bytes of a damaged file in which no record is sound.
struct Gap {
  uint64_t begin = 0;
  uint64_t end = 0;
  uint64_t sound_bytes = 0;  // Of all the sound frames before it.
  int64_t records = -1;      // How many it held, or -1 if that is not known.
};

struct Damage {
  std::vector<Gap> gaps;
  // The uncompressed bytes in which the gaps lie. Null for a stream that ends at its damage.
  std::shared_ptr<const ReadableFile> plain;
};

// Safe from any number of threads. Damage is a kDataLoss, whose message names no file.
class SeekIndex {
 public:
  static Status Load(std::unique_ptr<ReadableFile> file, SeekIndexSummary summary,
                     std::unique_ptr<SeekIndex>* index);

  ~SeekIndex();

  uint64_t num_records() const { return pages_.back().first_record; }
  uint64_t num_bytes() const { return pages_.back().offset; }
  const std::vector<Restart>& restarts() const { return restarts_; }

  // `records` is not empty, and lies within the shard.
  Status Find(Range records, Extent* extent) const;
  // Weighs records that lie within the shard. A span of up to `usual_span_bytes` is taken to hold
  // records of one size.
  Weight Weigh(Range records, uint32_t usual_span_bytes) const;
  // The last restart at or before an offset.
  const Restart& RestartFor(uint64_t offset) const;
  // The first one past it, or null.
  const Restart* RestartAfter(uint64_t offset) const;
  // What Inflater::Start() needs for one of restarts().
  Status ReadWindow(const Restart& restart, std::string* window) const;

  // Is null unless the index is that of a damaged file's sound records. Its offsets then do not
  // count the bytes of the gaps.
  const Damage* damage() const { return damage_.get(); }
  void set_damage(Damage damage) { damage_ = std::make_unique<Damage>(std::move(damage)); }

 private:
  struct Page {
    uint64_t first_record;
    uint64_t offset;
    uint32_t crc32c;
  };

  struct Window {
    uint64_t offset = 0;
    uint32_t bytes = 0;
    uint32_t crc32c = 0;
  };

  // A span that is too large to be judged by the mean of its page.
  struct Outlier {
    Range records;
    double bytes;
  };
  using Outliers = std::vector<Outlier>;
  static const Outliers kNoOutliers;

  size_t PageOf(uint64_t record) const;
  Range RecordsOf(size_t page) const;
  const Outliers& OutliersOf(size_t page, uint32_t usual_span_bytes) const;
  Weight WeighInPage(size_t page, Range records, uint32_t usual_span_bytes) const;
  Status ParseTail(std::string_view tail, uint64_t num_pages, uint64_t tail_offset);

  std::unique_ptr<ReadableFile> file_;
  uint64_t num_spans_ = 0;
  std::vector<Page> pages_;  // One more than there are, which holds the totals.
  // For each page, null until it has been weighed.
  mutable std::vector<std::atomic<const Outliers*>> outliers_;
  std::vector<Restart> restarts_;
  std::vector<Window> windows_;  // One for each restart.
  std::unique_ptr<Damage> damage_;
};

}  // namespace tfs

#endif  // TFS_CC_FRAME_SEEK_INDEX_H_
