#include "cc/frame/scanner.h"

#include <algorithm>

namespace tfs {
namespace {

constexpr uint64_t kLargeRecordBytes = 64 << 20;

}  // namespace

bool Scanner::FillField(std::string_view& bytes, size_t size) {
  const std::string_view taken = bytes.substr(0, size - field_size_);
  Copy(taken, field_ + field_size_);
  bytes.remove_prefix(taken.size());
  field_size_ = (field_size_ + taken.size()) % size;
  return !taken.empty() && field_size_ == 0;
}

Status Scanner::Feed(std::string_view bytes) {
  const auto extend = CrcPaths().back().extend;
  while (!bytes.empty()) {
    if (part_ == Part::kHeader) {
      if (!FillField(bytes, kFrameHeader)) break;
      if (!LengthIsSound(field_)) {
        return Error(Code::kDataLoss, offset_ == 0 ? "its length fails the CRC, so the file is "
                                                     "damaged or is not a TFRecord file"
                                                   : "its length fails the CRC");
      }
      missing_ = length_ = Load<uint64_t>(field_);
      if ((visit_ || index_) && length_ > kMaxRecordBytes) {
        return Error(Code::kDataLoss, Concat("its length, ", length_, ", is past the 2 GiB limit"));
      }
      if (visit_ && check_ahead_ && length_ > kLargeRecordBytes) {
        TFS_RETURN_IF_ERROR(check_ahead_(num_records_));
      }
      crc_ = 0;
      split_payload_.Clear();
      part_ = Part::kPayload;
    }
    std::string_view payload;
    if (part_ == Part::kPayload) {
      payload = bytes.substr(0, missing_);
      bytes.remove_prefix(payload.size());
      missing_ -= payload.size();
      crc_ = extend(crc_, payload);
      if (visit_ && (payload.size() != length_ || bytes.size() < kFrameFooter)) {
        split_payload_.Append(payload);
      }
      if (missing_ != 0) break;
      part_ = Part::kFooter;
    }
    if (!FillField(bytes, kFrameFooter)) break;
    if (MaskCrc(crc_) != Load<uint32_t>(field_)) {
      return Error(Code::kDataLoss, "its data fails the CRC");
    }
    if (visit_) {
      const Status status = visit_(split_payload_.size() != 0 ? split_payload_.view() : payload);
      if (!status.ok()) return Error(status.code(), status.message());
    }
    if (index_) index_->AddFrame(length_ + kFrameOverhead, MaskCrc(crc_));
    ++num_records_;
    offset_ += length_ + kFrameOverhead;
    part_ = Part::kHeader;
  }
  return {};
}

Status Scanner::Finish() const {
  if (part_ != Part::kHeader) {
    return Error(Code::kDataLoss, Concat("the file ends after ", length_ - missing_, " of its ",
                                         length_, " bytes of data, before its CRC"));
  }
  return field_size_ == 0 ? Status() : Error(Code::kDataLoss, "the file ends inside its header");
}

Status Scanner::Error(Code code, std::string_view problem) const {
  return Status(code, Concat("record ", num_records_, " at offset ", offset_, ": ", problem));
}

}  // namespace tfs
