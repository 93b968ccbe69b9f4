#include "cc/image/resize.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace tfs {
namespace {

using Bytes = std::vector<uint8_t>;

Bytes Resized(const Bytes& pixels, int channels, const Axis& rows, const Axis& columns) {
  Bytes out(rows.new_size * columns.new_size * channels);
  Resize(pixels.data(), channels, rows, columns, out.data());
  return out;
}

constexpr Axis kOneRow = {1, 0, 1, 1, false};

TEST(Resize, ABoxOfTheNewSizeIsCopied) {
  const Bytes pixels = {1, 2, 3, 4, 5, 6};
  EXPECT_EQ(Resized(pixels, 1, {2, 0, 2, 2, false}, {3, 1, 3, 2, false}), (Bytes{2, 3, 5, 6}));
  EXPECT_EQ(Resized(pixels, 1, {2, 0, 2, 2, true}, {3, 0, 2, 2, true}), (Bytes{5, 4, 2, 1}));
  EXPECT_EQ(Resized(pixels, 3, kOneRow, {2, 0, 2, 2, true}), (Bytes{4, 5, 6, 1, 2, 3}));
}

TEST(Resize, GrowingIsLinear) {
  EXPECT_EQ(Resized({0, 200}, 1, kOneRow, {2, 0, 2, 4, false}), (Bytes{0, 50, 150, 200}));
}

TEST(Resize, ShrinkingAveragesStripes) {
  Bytes stripes(300);
  for (size_t i = 0; i < stripes.size(); i += 2) stripes[i] = 200;
  for (const uint8_t gray : Resized(stripes, 1, kOneRow, {300, 0, 300, 12, false})) {
    EXPECT_NEAR(gray, 100, 6);
  }
}

// The sanitizers see any read or write past the ends.
TEST(Resize, AnyBoxOfOneColourKeepsIt) {
  std::mt19937 random(0);
  const auto axis = [&] {
    const int64_t size = 1 + random() % 40, eighths = 8 * size, start = random() % eighths;
    const int64_t end = start + 1 + random() % (eighths - start);
    return Axis{size, start / 8.0, end / 8.0, static_cast<int64_t>(1 + random() % 20), start % 2};
  };
  for (int i = 0; i < 2000; ++i) {
    const Axis rows = axis(), columns = axis();
    const int channels = 1 + i % 4;
    const Bytes out =
        Resized(Bytes(rows.size * columns.size * channels, 255), channels, rows, columns);
    ASSERT_EQ(out, Bytes(out.size(), 255));
  }
}

}  // namespace
}  // namespace tfs
