#include "cc/base/stream_copy.h"

#include <gtest/gtest.h>

#include <random>
#include <string>

namespace tfs {
namespace {

TEST(StreamCopy, EverySizeAtEveryAlignment) {
  std::mt19937 random(1);
  for (size_t size = (16 << 10) - 2; size < (16 << 10) + 66; ++size) {
    std::string bytes(size, 0);
    for (char& byte : bytes) byte = random();
    for (size_t offset = 0; offset < 64; ++offset) {
      std::string out(offset + size + 64, '-');
      StreamCopy(bytes, out.data() + offset);
      ASSERT_TRUE(out == std::string(offset, '-') + bytes + std::string(64, '-')) << size;
    }
  }
}

}  // namespace
}  // namespace tfs
