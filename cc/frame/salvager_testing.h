#ifndef TFS_CC_FRAME_SALVAGER_TESTING_H_
#define TFS_CC_FRAME_SALVAGER_TESTING_H_

#include <cstdlib>
#include <string>
#include <vector>

#include "cc/frame/salvager.h"

namespace tfs {

inline std::string Framed(std::string_view record) {
  std::string frame(record.size() + kFrameOverhead, '\0');
  Store<uint64_t>(record.size(), frame.data());
  Copy(record, frame.data() + kFrameHeader);
  SealFrames(frame.data(), frame.data() + frame.size());
  return frame;
}

// What a Salvager finds in some bytes.
struct Salvaged : ReadableFile {
  explicit Salvaged(std::string bytes) : file(std::move(bytes)) {
    SeekIndexBuilder index(kSpanBytes);
    const auto keep = [this](std::string_view record) {
      records.emplace_back(record);
      return Status();
    };
    Salvager salvager(*this, file.size(), keep, &index);
    while (!salvager.done()) {
      if (!salvager.Advance(100).ok()) std::abort();
    }
    gaps = salvager.gaps();
  }

  Status Read(uint64_t offset, size_t size, char* out, size_t* count) const override {
    *count = Copy(std::string_view(file).substr(offset, size), out) - out;
    bytes_read += *count;
    return {};
  }

  const std::string file;
  std::vector<std::string> records;
  std::vector<Gap> gaps;
  mutable uint64_t bytes_read = 0;
};

}  // namespace tfs

#endif  // TFS_CC_FRAME_SALVAGER_TESTING_H_
