#include "cc/base/decimal.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>

namespace tfs {
namespace {

Decimal Read(const std::string& text) {
  return Decimal(text.data(), text.data() + text.size(), text.data() + text.size());
}

std::string Printed(double number, int digits) {
  char text[64];
  std::snprintf(text, sizeof(text), "%.*e", digits - 1, number);
  return text;
}

TEST(Decimal, EndsWhereTheNumberDoes) {
  for (const std::string rest : {"", ".", ".e1", "e", "e+", "e-x", ",5"}) {
    const std::string text = "12" + rest;
    EXPECT_EQ(Read(text).end, text.data() + 2) << text;
    EXPECT_TRUE(Read(text).is_integer()) << text;
  }
  const std::string text = "0.0250E+3";
  const Decimal number = Read(text);
  EXPECT_EQ(number.digits().value, 250u);
  EXPECT_EQ(number.digits().significant, 3);
  EXPECT_EQ(number.exponent(), -1);
}

TEST(Decimal, TakesNoDigitPastItsLimit) {
  const std::string digits(40, '7');
  for (int size = 0; size <= 40; ++size) {
    EXPECT_EQ(Decimal(digits.data(), digits.data() + size, digits.data() + 40).whole_digits, size);
  }
}

TEST(Decimal, IsSureOnlyOfWhatTheCLibraryPrintsBack) {
  std::mt19937_64 random(1);
  int sure = 0, changed = 0;
  for (int i = 0; i < 50000; ++i) {
    const int digits = 14 + random() % 7;
    std::string text = Printed(std::ldexp(1 + random() % (1ULL << 53), random() % 90 - 95), digits);
    if (i % 2 == 1) text[digits] = '0' + random() % 10;
    const bool is_kept = Printed(std::strtod(text.c_str(), nullptr), digits) == text;
    EXPECT_TRUE(is_kept || !Read(text).SurelyFitsFloat64()) << text;
    sure += Read(text).SurelyFitsFloat64();
    changed += !is_kept;
  }
  EXPECT_GT(sure, 20000);
  EXPECT_GT(changed, 5000);
  for (const char* text : {"1e400", "1e-400", "4e-324", "1e99999999999999999999999"}) {
    EXPECT_FALSE(Read(text).SurelyFitsFloat64()) << text;
  }
}

}  // namespace
}  // namespace tfs
