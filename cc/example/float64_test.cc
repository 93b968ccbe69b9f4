// Exact float64, from the routines for runs of values up to whole records.

#include "cc/example/float64.h"

#include <gtest/gtest.h>

#include <cfenv>
#include <cmath>

#include "cc/example/decoder_testing.h"
#include "cc/example/encoder_testing.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace tfs {
namespace {

using Strings = std::vector<std::string>;
using Doubles = std::vector<double>;

constexpr int64_t kAny = Request::kAnySize;

// Sets the CPU as TensorFlow does for the kernels of a graph.
class FlushToZero {
 public:
  explicit FlushToZero(bool is_on) {
    std::fegetenv(&before_);
    if (!is_on) return;
#if defined(__x86_64__)
    _mm_setcsr(_mm_getcsr() | 0x8040);
#elif defined(__aarch64__)
    uint64_t control;
    asm volatile("mrs %0, fpcr" : "=r"(control));
    asm volatile("msr fpcr, %0" : : "r"(control | 1 << 24));
#endif
  }
  ~FlushToZero() { std::fesetenv(&before_); }

 private:
  std::fenv_t before_;
};

// The bits are NumPy's.
struct Rounding {
  uint64_t value;
  uint32_t narrow;
  uint64_t widened;
};

constexpr Rounding kRoundings[] = {
    {0x3FF8000000000000, 0x3FC00000, 0x3FF8000000000000},  // 1.5
    {0x3FB999999999999A, 0x3DCCCCCD, 0x3FB99999A0000000},  // 0.1
    {0x3FF0000000000001, 0x3F800000, 0x3FF0000000000000},  // Only the lowest bit is lost.
    {0x8000000000000000, 0x80000000, 0x8000000000000000},  // -0.0
    {0x8000000000000001, 0x80000000, 0x8000000000000000},  // A denormal of float64.
    {0x36A0000000000000, 0x00000001, 0x36A0000000000000},  // The least denormal of float32.
    {0xB6A8000000000000, 0x80000002, 0xB6B0000000000000},  // A tie between two denormals.
    {0x380FFFFFFFFFFFFF, 0x00800000, 0x3810000000000000},  // Just below the least normal.
    {0x47EFFFFFEFFFFFFF, 0x7F7FFFFF, 0x47EFFFFFE0000000},  // Just below an overflow.
    {0xFFF0000000000000, 0xFF800000, 0xFFF0000000000000},  // -infinity
    {0x7FF8000000000000, 0x7FC00000, 0x7FF8000000000000},  // NaN
    {0x7FF00000000007A2, 0x7FC00000, 0x7FF8000000000000},  // R's NA
};

// Vectors, their remainders and the steps all begin and end somewhere in 131 values.
TEST(Float64, EachKindOfValueAtEveryPlaceInARun) {
  constexpr int64_t kCount = 131;
  for (const bool flush : {false, true}) {
    const FlushToZero mode(flush);
    for (const auto& [value, narrow, widened] : kRoundings) {
      for (int64_t place = 0; place < kCount; ++place) {
        SCOPED_TRACE(Concat("flush ", flush, ", bits ", value, ", place ", place));
        std::string doubles(8 * kCount, 0), floats(4 * kCount, 1), back(8 * kCount, 1);
        Store(value, &doubles[8 * place]);
        NarrowToFloat32(doubles.data(), kCount, floats.data());
        WidenToFloat64(floats.data(), kCount, back.data());
        ASSERT_EQ(Load<uint32_t>(floats.data(), place), narrow);
        ASSERT_EQ(Load<uint64_t>(back.data(), place), widened);
        ASSERT_EQ(RoundingChanges(doubles.data(), kCount), value != widened);
        ASSERT_EQ(FindOverflow(doubles.data(), kCount), 0);
        ASSERT_TRUE(RoundsTo(doubles.data(), back.data(), kCount));
        Store(narrow << 1 == 0 ? 1.0 : 0.0, &back[8 * place]);
        ASSERT_FALSE(RoundsTo(doubles.data(), back.data(), kCount));
      }
    }
  }
}

TEST(Float64, TheLeastOverflowAfterAnInfinity) {
  Doubles values(20, INFINITY);
  values[9] = -0x1.ffffffp127;
  EXPECT_EQ(FindOverflow(BytesOf(values).data(), values.size()), -0x1.ffffffp127);
}

std::string Floats(const std::vector<float>& values) {
  return FieldOf(2, values.empty() ? "" : FieldOf(1, std::string(BytesOf(values))));
}

std::string Exact(const Doubles& values) {
  return FieldOf(1, FieldOf(1, std::string(BytesOf(values))));
}

std::string Steps(const Strings& features) {
  std::string list;
  for (const std::string& feature : features) list += FieldOf(1, feature);
  return list;
}

std::string Both(const std::string& rounded, const std::string& exact) {
  return EntryOf("x", rounded) + EntryOf("x/float64", exact);
}

Feature ExactX(bool is_list = false) {
  return {"x", ValueType::kFloat64, /*raw=*/false, is_list, /*has_no_kind=*/false, /*exact=*/true};
}

Strings Encode(std::vector<Feature> features, const Batch& batch) {
  const Message message = features[0].is_list ? Message::kSequenceExample : Message::kExample;
  Plan plan;
  Strings records;
  Status status = Plan::Create(std::move(features), message, &plan);
  if (status.ok()) status = EncodeAll(plan, batch, &records);
  return status.ok() ? records : Strings{status.message()};
}

// The values' bytes, or the error's message.
std::string Decode(const Request& request, const Strings& records) {
  std::unique_ptr<Decoder> decoder;
  std::vector<Decoded> columns;
  Status status = Decoder::Create({request}, &decoder);
  if (status.ok()) status = DecodeAll(*decoder, records, &columns);
  return status.ok() ? columns[0].numbers : status.message();
}

TEST(ExactEncoding, OnlyRowsThatChangeHaveTheKeyAndItIsInOrder) {
  const Doubles values = {0.5, 0.1, 0.1};
  const std::vector<float> others = {1, 1, 1};
  const uint8_t present[] = {1, 1, 0};
  Column column = ColumnOf(values);
  column.present = present;
  const std::string other = EntryOf("x.", Floats({1}));
  EXPECT_EQ(Encode({ExactX(), {"x.", ValueType::kFloat32}}, {{column, ColumnOf(others)}, 3}),
            (Strings{FieldOf(1, EntryOf("x", Floats({0.5})) + other),
                     FieldOf(1, EntryOf("x", Floats({0.1f})) + other +
                                    EntryOf("x/float64", Exact({0.1}))),
                     FieldOf(1, other)}));
}

TEST(ExactEncoding, OneChangeGivesEveryStepItsValues) {
  const Doubles values = {1, 2, 0.1, 3};
  const std::vector<int64_t> rows = {0, 3, 4}, steps = {0, 2, 2, 3, 4};
  Column column = ColumnOf(values);
  column.row_offsets = OffsetsOf(rows);
  column.step_offsets = OffsetsOf(steps);
  const std::string first = Both(Steps({Floats({1, 2}), Floats({}), Floats({0.1f})}),
                                 Steps({Exact({1, 2}), Exact({}), Exact({0.1})}));
  EXPECT_EQ(Encode({ExactX(true)}, {{column}, 2}),
            (Strings{FieldOf(1, "") + FieldOf(2, first),
                     FieldOf(1, "") + FieldOf(2, EntryOf("x", Steps({Floats({3})})))}));
}

TEST(ExactEncoding, TheKeyIsTaken) {
  const Doubles values = {1};
  EXPECT_EQ(Encode({ExactX(), {"x/float64", ValueType::kInt64}},
                   {{ColumnOf(values), ColumnOf(values)}, 1}),
            Strings{"two features have the key 'x/float64'"});
}

TEST(ExactDecoding, AnyOrderAndSpelling) {
  const std::string rounded = EntryOf("x", Floats({0.1f})),
                    exact = EntryOf("x/float64", Exact({0.1}));
  const Strings records = {FieldOf(1, rounded + exact),
                           FieldOf(1, exact + rounded),
                           FieldOf(1, exact) + FieldOf(1, rounded),
                           FieldOf(1, EntryOf("x/float64", Exact({7})) + rounded + exact),
                           FieldOf(1, rounded + exact) + "\x38\x01",
                           FieldOf(1, rounded),
                           FieldOf(1, rounded + exact + EntryOf("x/float64", "")),
                           FieldOf(1, rounded + EntryOf("x/float64", FieldOf(1, "")))};
  for (const int64_t size : {int64_t{1}, kAny}) {
    EXPECT_EQ(Decode({ExactX(), size}, records),
              BytesOf(Doubles{0.1, 0.1, 0.1, 0.1, 0.1, 0.1f, 0.1f, 0.1f}));
  }
  EXPECT_EQ(Decode({{"x", ValueType::kFloat64}, 1}, records),
            BytesOf(Doubles(records.size(), 0.1f)));
}

std::string Disagreement(const std::string& why) {
  return "0: feature 'x' does not agree with its exact values in 'x/float64', which " + why +
         ". To read only the float32 values, give the feature the dtype float32 in `schema`";
}

TEST(ExactDecoding, EachDisagreement) {
  const std::string twice = FieldOf(1, std::string(BytesOf(Doubles{0.1})));
  const std::pair<std::string, std::string> cases[] = {
      {Both(Floats({0.1f}), Exact({0.2})), "round to other values"},
      {Both(Floats({0.1f}), Exact({0.1, 0.1})), "has 16 bytes for 1 values"},
      {Both(Floats({0.1f}), Exact({})), "has 0 bytes for 1 values"},
      {Both(Floats({0.1f}), Floats({0.1f})), "is a FloatList, not a BytesList"},
      {Both(Floats({0.1f}), FieldOf(1, twice + twice)), "does not hold one bytes value"},
      {EntryOf("x/float64", Exact({0})), "has 8 bytes for 0 values"}};
  for (const auto& [entries, why] : cases) {
    for (const int64_t size : {int64_t{1}, kAny}) {
      EXPECT_EQ(Decode({ExactX(), size, true}, {FieldOf(1, entries)}), Disagreement(why));
    }
  }
}

TEST(ExactDecoding, StepsMustMatchOneByOne) {
  const auto decode = [](const Strings& exact) {
    return Decode({ExactX(true)},
                  {FieldOf(2, Both(Steps({Floats({0.1f}), Floats({})}), Steps(exact)))});
  };
  EXPECT_EQ(decode({Exact({0.1}), Exact({})}), BytesOf(Doubles{0.1}));
  EXPECT_EQ(decode({Exact({}), Exact({0.1})}), Disagreement("has 0 bytes for 1 values"));
  EXPECT_EQ(decode({Exact({0.1})}), Disagreement("has fewer steps"));
  EXPECT_EQ(decode({Exact({0.1}), Exact({}), Exact({})}), Disagreement("has more steps"));
}

TEST(HalfDecoding, AtAndBelowTheLeastOverflow) {
  const auto decode = [](ValueType type, const std::vector<float>& values) {
    return Decode({{"x", type}}, {FieldOf(1, EntryOf("x", Floats(values)))});
  };
  EXPECT_EQ(decode(ValueType::kFloat16, {65519, -INFINITY}),
            BytesOf(std::vector<uint16_t>{0x7BFF, 0xFC00}));
  EXPECT_EQ(decode(ValueType::kFloat16, {INFINITY, -65520}),
            "0: feature 'x' holds -65520, which its dtype in the schema cannot");
  EXPECT_EQ(decode(ValueType::kBFloat16, {0x1.fefffep127}), BytesOf(std::vector<uint16_t>{0x7F7F}));
  EXPECT_EQ(decode(ValueType::kBFloat16, {0x1.ffp127}),
            "0: feature 'x' holds 3.39618e+38, which its dtype in the schema cannot");
}

}  // namespace
}  // namespace tfs
