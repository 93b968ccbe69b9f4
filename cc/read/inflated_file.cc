#include "cc/read/inflated_file.h"

#include <algorithm>

namespace tfs {
namespace {

class Inflated : public ReadableFile {
 public:
  Inflated(std::unique_ptr<ReadableFile> file, Compression compression,
           std::unique_ptr<SeekIndex> index)
      : file_(std::move(file)), compression_(compression), index_(std::move(index)) {}

  Status Read(uint64_t offset, size_t size, char* out, size_t* count) const override {
    const uint64_t end = std::min(offset + size, index_->num_bytes());
    for (*count = 0; offset + *count < end;) {
      const uint64_t at = offset + *count;
      const Restart* const next = index_->RestartAfter(at);
      const size_t part = std::min(end, next ? next->offset : end) - at;
      std::fill_n(out + *count, part, '\0');
      const Status status = ReadFromRestart(at, part, out + *count);
      if (!status.ok() && status.code() != Code::kDataLoss) return status;
      *count += part;
    }
    return {};
  }

 private:
  // No restart lies inside the range. It leaves the bytes alone that it cannot inflate.
  Status ReadFromRestart(uint64_t offset, size_t size, char* out) const {
    Inflater inflater(*file_, compression_, kRestartBytes);
    TFS_RETURN_IF_ERROR(inflater.Start(index_->RestartFor(offset)));
    TFS_RETURN_IF_ERROR(inflater.SkipTo(offset));
    size_t count;
    return inflater.Read(size, out, &count);
  }

  const std::unique_ptr<ReadableFile> file_;
  const Compression compression_;
  const std::unique_ptr<SeekIndex> index_;
};

}  // namespace

std::unique_ptr<ReadableFile> InflatedFile(std::unique_ptr<ReadableFile> file,
                                           Compression compression,
                                           std::unique_ptr<SeekIndex> index) {
  return std::make_unique<Inflated>(std::move(file), compression, std::move(index));
}

}  // namespace tfs
