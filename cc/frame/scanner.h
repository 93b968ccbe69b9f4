#ifndef TFS_CC_FRAME_SCANNER_H_
#define TFS_CC_FRAME_SCANNER_H_

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "cc/base/bytes.h"
#include "cc/base/status.h"
#include "cc/frame/crc32c.h"
#include "cc/frame/seek_index.h"

namespace tfs {

// Checks the frames of an uncompressed TFRecord stream, which arrives in pieces of any size.
// It takes memory only for bytes that have arrived, never on the word of a length field.
// After an error it must not be used again.
class Scanner {
 public:
  using Visitor = std::function<Status(std::string_view record)>;

  // Without a visitor, no record is ever held in memory.
  explicit Scanner(Visitor visit = nullptr) : visit_(std::move(visit)) {}

  // Every sound frame is then added to `index`.
  void set_index(SeekIndexBuilder* index) { index_ = index; }

  // `check` is then called with the number of a large record before that is held for the visitor.
  // A few bytes of a compressed file can stand for gigabytes that turn out to be damaged.
  void set_check_ahead(std::function<Status(uint64_t)> check) { check_ahead_ = std::move(check); }

  Status Feed(std::string_view bytes);
  // Fails if the stream has ended inside a record.
  Status Finish() const;

  uint64_t num_records() const { return num_records_; }
  // Where the next record starts.
  uint64_t offset() const { return offset_; }

  // An error that names the record which is being read.
  Status Error(Code code, std::string_view problem) const;

 private:
  enum class Part { kHeader, kPayload, kFooter };

  // Moves bytes into `field_`. Returns true once it holds `size` of them.
  bool FillField(std::string_view& bytes, size_t size);

  const Visitor visit_;
  SeekIndexBuilder* index_ = nullptr;
  std::function<Status(uint64_t)> check_ahead_;
  Part part_ = Part::kHeader;
  char field_[kFrameHeader];
  size_t field_size_ = 0;
  uint64_t length_ = 0;
  uint64_t missing_ = 0;  // Of the payload.
  uint32_t crc_ = 0;
  Buffer split_payload_;
  uint64_t num_records_ = 0;
  uint64_t offset_ = 0;
};

}  // namespace tfs

#endif  // TFS_CC_FRAME_SCANNER_H_
