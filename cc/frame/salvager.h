#ifndef TFS_CC_FRAME_SALVAGER_H_
#define TFS_CC_FRAME_SALVAGER_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "cc/frame/scanner.h"
#include "cc/frame/seek_index.h"
#include "cc/io/readable_file.h"

namespace tfs {

// Finds the sound frames of a damaged plain file, in time that is linear in its size.
//
// It passes over a sound frame whole, and after damage it tries each offset. A damaged frame whose
// length can be believed *claims* its bytes. Sound frames inside a claim are records only if they
// follow one another to the claim's end or the file's, as they do where bytes have been lost.
// Otherwise they are part of the damaged record's data.
class Salvager {
 public:
  // `visit` may be null. Each sound frame is added to `index`.
  Salvager(const ReadableFile& file, uint64_t file_bytes, Scanner::Visitor visit,
           SeekIndexBuilder* index)
      : file_(file), file_bytes_(file_bytes), visit_(std::move(visit)), index_(index) {}

  // Goes on by about this many bytes.
  Status Advance(uint64_t bytes);
  bool done() const { return offset_ == file_bytes_; }

  uint64_t offset() const { return offset_; }
  uint64_t num_records() const { return num_records_; }
  uint64_t sound_bytes() const { return sound_bytes_; }
  const std::vector<Gap>& gaps() const { return gaps_; }

 private:
  struct Frame {
    uint64_t bytes = 0;  // 0 if its header is not sound.
    bool is_sound = false;
  };

  // The view lasts until the next call. The bytes must lie within the file.
  Status View(uint64_t offset, size_t size, std::string_view* bytes);
  Status ReadHeader(uint64_t offset, uint64_t* frame_bytes);
  Status Examine(uint64_t offset, Frame* frame);
  Status Take(uint64_t frame_bytes);
  Status Claim(uint64_t frame_bytes);
  Status Try();
  void SkipTo(uint64_t offset);
  void EndGap();

  const ReadableFile& file_;
  const uint64_t file_bytes_;
  const Scanner::Visitor visit_;
  SeekIndexBuilder* const index_;

  Buffer held_;
  uint64_t held_offset_ = 0;

  uint64_t offset_ = 0;
  uint64_t num_records_ = 0;
  uint64_t sound_bytes_ = 0;
  uint64_t failed_bytes_ = 0;  // Of all the frames whose data has failed the CRC.

  std::vector<Gap> gaps_;
  uint64_t gap_begin_ = 0;  // The end of the last sound frame.
  uint64_t claim_end_ = 0;  // At least `gap_begin_`.
  // How many claims lie end to end from `gap_begin_` on, or -1 if any other has been made.
  int64_t num_claims_ = 0;
};

}  // namespace tfs

#endif  // TFS_CC_FRAME_SALVAGER_H_
