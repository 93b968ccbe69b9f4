#include "cc/example/floats.h"

#include <gtest/gtest.h>

namespace tfs {
namespace {

// IEEE 754's definition. It takes infinity for 2^16, which is how rounding treats that.
double ValueOfHalf(int bits) {
  const int exponent = bits >> 10, fraction = bits & 0x3FF;
  return exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
}

TEST(Floats, EveryHalfComesBack) {
  for (uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
    ASSERT_EQ(ToFloat16(FromFloat16(bits)), bits);
    ASSERT_EQ(ToBFloat16(bits << 16), bits);
  }
}

TEST(Floats, Float16AtAndBesideEveryTie) {
  for (uint32_t low = 0; low < 0x7C00; ++low) {
    const uint32_t tie = BitsOf((ValueOfHalf(low) + ValueOfHalf(low + 1)) / 2);
    for (const uint32_t sign : {0u, 0x8000u}) {
      ASSERT_EQ(ToFloat16(sign << 16 | BitsOf(ValueOfHalf(low))), sign | low);
      ASSERT_EQ(ToFloat16(sign << 16 | (tie - 1)), sign | low);
      ASSERT_EQ(ToFloat16(sign << 16 | tie), sign | (low + low % 2));
      ASSERT_EQ(ToFloat16(sign << 16 | (tie + 1)), sign | (low + 1));
    }
  }
}

TEST(Floats, BFloat16AtAndBesideATie) {
  EXPECT_EQ(ToBFloat16(0x3F807FFF), 0x3F80);
  EXPECT_EQ(ToBFloat16(0x3F808000), 0x3F80);
  EXPECT_EQ(ToBFloat16(0x3F808001), 0x3F81);
  EXPECT_EQ(ToBFloat16(0xBF818000), 0xBF82);
  EXPECT_EQ(ToBFloat16(0x7F7FFFFF), 0x7F80);
}

TEST(Floats, NanWithOnlyLowBitsStaysNan) {
  EXPECT_EQ(ToFloat16(0x7F800001), 0x7C01);
  EXPECT_EQ(ToBFloat16(0xFF800001), 0xFF81);
  EXPECT_EQ(ToBFloat16(0x7FFFFFFF), 0x7FFF);
}

TEST(Floats, DenormalsAndTheLargestFloat) {
  EXPECT_EQ(ToFloat16(0x80000001), 0x8000);
  EXPECT_EQ(ToFloat16(0x7F7FFFFF), 0x7C00);
  EXPECT_EQ(ToFloat64(0x00000001), 0x1p-149);
  EXPECT_EQ(ToFloat64(0x807FFFFF), -0x1.fffffcp-127);
  EXPECT_TRUE(std::signbit(ToFloat64(0x80000000)));
}

}  // namespace
}  // namespace tfs
