#include "cc/example/decoder.h"

#include <gtest/gtest.h>

#include <random>

#include "cc/example/decoder_testing.h"
#include "cc/example/encoder_testing.h"
#include "cc/example/survey.h"

namespace tfs {
namespace {

using Strings = std::vector<std::string>;
using Numbers = std::vector<int64_t>;
using namespace std::string_literals;

constexpr int64_t kAny = Request::kAnySize;
const char kNoExample[] =
    "it is not a tf.train.Example or tf.train.SequenceExample. A Reader with raw=True gives the "
    "bytes of any record";

std::string Ints(const Numbers& values) {
  std::string packed;
  for (const int64_t value : values) packed += VarintOf(value);
  return FieldOf(3, FieldOf(1, packed));
}

std::string Text(const std::string& bytes) { return FieldOf(1, FieldOf(1, bytes)); }

std::string WithX(const std::string& feature) { return FieldOf(1, EntryOf("x", feature)); }

Request X(ValueType type, int64_t size, bool optional = false) {
  return {{"x", type}, size, optional};
}

Status TryDecode(const std::vector<Request>& requests, const Strings& records,
                 std::vector<Decoded>* columns) {
  std::unique_ptr<Decoder> decoder;
  TFS_RETURN_IF_ERROR(Decoder::Create(requests, &decoder));
  return DecodeAll(*decoder, records, columns);
}

Decoded Decode(const Request& request, const Strings& records) {
  std::vector<Decoded> columns;
  EXPECT_STREQ(TryDecode({request}, records, &columns).message(), "");
  return columns.empty() ? Decoded() : columns[0];
}

std::string Refusal(const Request& request, const Strings& records) {
  std::vector<Decoded> columns;
  return TryDecode({request}, records, &columns).message();
}

Numbers Int64s(const Decoded& column) {
  Numbers values(column.numbers.size() / 8);
  Copy(column.numbers, reinterpret_cast<char*>(values.data()));
  return values;
}

Numbers SomeOffsets(int64_t parts, std::mt19937_64& random) {
  Numbers offsets = {0};
  while (parts-- > 0) offsets.push_back(offsets.back() + random() % 4);
  return offsets;
}

// Fills `data` with values that the feature's encoding keeps exactly.
void SomeValues(const Feature& feature, int64_t count, std::mt19937_64& random, Decoded* data) {
  const int64_t width = ListCodec(feature.type, feature.raw).value_width();
  while (count-- > 0) {
    uint64_t bits[2] = {random() >> random() % 64, random()};
    if (random() % 4 == 0) bits[0] = ~bits[0];
    if (feature.type == ValueType::kBool) bits[0] %= 2;
    if (feature.type == ValueType::kFloat64) {
      Store<double>(static_cast<int16_t>(bits[1]) / 8.0, reinterpret_cast<char*>(bits));
    }
    if (feature.type == ValueType::kString) {
      data->strings.emplace_back(random() % 140, random());
    } else {
      data->numbers.append(reinterpret_cast<char*>(bits), width);
    }
  }
}

void ExpectInverse(const Request& request, std::mt19937_64& random) {
  constexpr int64_t kRows = 12;
  Decoded data;
  Column column;
  column.num_items = kRows;
  column.item_size = request.size;
  if (request.size == kAny) {
    column.row_offsets = OffsetsOf(data.row_offsets = SomeOffsets(kRows, random));
    column.num_items = data.row_offsets.back();
    column.item_size = 1;
  }
  if (request.feature.is_list) {
    column.step_offsets = OffsetsOf(data.step_offsets = SomeOffsets(column.num_items, random));
    column.num_items = data.step_offsets.back();
  }
  SomeValues(request.feature, column.num_items * column.item_size, random, &data);
  const std::vector<std::string_view> views(data.strings.begin(), data.strings.end());
  column.values = views.empty() ? static_cast<const void*>(data.numbers.data()) : views.data();
  Plan plan;
  Strings records;
  const Message message = request.feature.is_list ? Message::kSequenceExample : Message::kExample;
  ASSERT_STREQ(Plan::Create({request.feature}, message, &plan).message(), "");
  ASSERT_STREQ(EncodeAll(plan, {{column}, kRows}, &records).message(), "");
  EXPECT_TRUE(Decode(request, records) == data);
  // An unknown field sends a record the slow way.
  for (size_t row = 0; row < kRows; row += 2) records[row] += "\x38\x01";
  EXPECT_TRUE(Decode(request, records) == data);
}

TEST(Decoder, InvertsTheEncoderForEveryTypeAndShape) {
  std::mt19937_64 random(1);
  for (const int number : {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 14, 17, 18, 19, 22, 23}) {
    const auto type = static_cast<ValueType>(number);
    for (const bool raw : {false, true}) {
      if (raw && type == ValueType::kString) continue;
      SCOPED_TRACE(Concat("type ", number, ", raw ", raw));
      for (const int64_t size : Numbers{kAny, 0, 1, 2, 9, 512, 513}) {
        ExpectInverse({{"x", type, raw}, size}, random);
      }
      ExpectInverse({{"x", type, raw, true}}, random);
    }
  }
}

TEST(Decoder, KeysThatDifferInOneByteOrInLength) {
  for (const size_t size : {1, 5, 6, 7, 13, 14, 15, 16, 123, 124, 127, 128, 300}) {
    const std::string key(size, 'k');
    Strings records;
    for (size_t i = 0; i <= size + 1; ++i) {
      std::string other = i == size + 1 ? key.substr(1) : key;
      if (i <= size) other.replace(i, 1, "j");
      records.push_back(FieldOf(1, EntryOf(key, Ints({1}))));
      records.push_back(FieldOf(1, EntryOf(other, Ints({2}))));
    }
    EXPECT_EQ(Int64s(Decode({{key, ValueType::kInt64}}, records)), Numbers(size + 2, 1)) << size;
  }
}

TEST(Decoder, KeysInAnyOrderOverSeveralBatches) {
  std::unique_ptr<Decoder> decoder;
  ASSERT_TRUE(
      Decoder::Create({{{"b", ValueType::kInt64}, 1}, {{"", ValueType::kInt64}}}, &decoder).ok());
  std::mt19937 random(1);
  for (int64_t row = 0; row < 100; ++row) {
    Strings entries = {EntryOf("", Ints({row, 7})), EntryOf("b", Ints({-row})),
                       EntryOf("c", Text("c")), EntryOf(std::to_string(row), Ints({0}))};
    std::shuffle(entries.begin(), entries.end(), random);
    const std::string record = FieldOf(1, entries[0] + entries[1] + entries[2] + entries[3]);
    std::vector<Decoded> columns;
    // A batch that fails must leave nothing behind.
    ASSERT_FALSE(DecodeAll(*decoder, {record, FieldOf(1, EntryOf("", Ints({9})))}, &columns).ok());
    ASSERT_TRUE(DecodeAll(*decoder, {record, record}, &columns).ok());
    ASSERT_EQ(Int64s(columns[0]), (Numbers{-row, -row}));
    ASSERT_EQ(Int64s(columns[1]), (Numbers{row, 7, row, 7}));
  }
}

TEST(Decoder, MoreKeysThanItLearns) {
  std::string entries;
  for (size_t i = 0; i < kMaxFeatures + 9; ++i) entries += EntryOf(std::to_string(i), "");
  const std::string record = FieldOf(1, entries + EntryOf("x", Ints({4})));
  EXPECT_EQ(Int64s(Decode(X(ValueType::kInt64, 1), {record, record})), (Numbers{4, 4}));
}

TEST(Decoder, UnusualSpellingsOfOneList) {
  const std::string list = Ints({1, 300}), key = FieldOf(1, "x"), value = FieldOf(2, list);
  const Strings spellings = {
      WithX(FieldOf(3, "\x08\x01\x08\xac\x02")),
      WithX(FieldOf(3, FieldOf(1, "\x01") + FieldOf(1, "") + "\x08\xac\x02")),
      WithX(FieldOf(3, FieldOf(1, "\x81\x80\x00\xac\x02"s))),
      WithX(Ints({1}) + Ints({300})),
      WithX(Ints({9}) + Text("other kind") + list),
      WithX(list + FieldOf(4, "unknown")),
      WithX(Ints({7, 8, 9})) + WithX(list),
      WithX(Text("misfit")) + WithX(list),
      WithX(list) + "\x3b\x08\x01\x3c" + "\x3d....\x39........",
      FieldOf(1, EntryOf("x", Ints({5, 6})) + EntryOf("x", list)),
      FieldOf(1, FieldOf(1, value + key)),
      FieldOf(1, FieldOf(1, FieldOf(1, "y") + value + key)),
      FieldOf(1, FieldOf(1, key + FieldOf(2, Ints({1})) + FieldOf(2, Ints({300})))),
      FieldOf(1, FieldOf(1, "\x0a\x81\x00x"s + value)),
      FieldOf(1, FieldOf(1, "\x8a\x00\x01x"s + value)),
      FieldOf(2, EntryOf("x", FieldOf(1, Ints({9})))) + WithX(list),
  };
  for (size_t i = 0; i < spellings.size(); ++i) {
    for (const int64_t size : Numbers{2, kAny}) {
      const Strings records = {WithX(Ints({2, 3})), spellings[i], WithX(Ints({4, 5}))};
      EXPECT_EQ(Int64s(Decode(X(ValueType::kInt64, size), records)), (Numbers{2, 3, 1, 300, 4, 5}))
          << i;
    }
    Survey survey;
    ASSERT_TRUE(survey.Add(spellings[i]).ok()) << i;
    for (const KeySummary& summary : survey.keys()) {
      if (summary.key != "x" || summary.is_list) continue;
      EXPECT_EQ(std::tuple(summary.kinds, summary.fewest, summary.most), std::tuple(8u, 2u, 2u));
    }
  }
}

TEST(Decoder, UnpackedFloats) {
  const std::string record = WithX(FieldOf(2, "\x0d\x00\x00\xc0\x3f\x0d\x00\x00\x20\xc0"s));
  EXPECT_EQ(Decode(X(ValueType::kFloat32, 2), {record}).numbers,
            BytesOf(std::vector<float>{1.5, -2.5}));
}

TEST(Decoder, FeatureListThatIsReplaced) {
  const auto steps = [](const std::string& list) { return FieldOf(2, EntryOf("x", list)); };
  const Decoded column =
      Decode({{"x", ValueType::kInt64, false, true}, kAny, true},
             {steps(FieldOf(1, Ints({1}))), "", steps(""),
              steps(FieldOf(1, Ints({8, 9}))) + steps(FieldOf(1, "") + FieldOf(1, Ints({2, 3})))});
  EXPECT_EQ(Int64s(column), (Numbers{1, 2, 3}));
  EXPECT_EQ(column.row_offsets, (Numbers{0, 1, 1, 1, 3}));
  EXPECT_EQ(column.step_offsets, (Numbers{0, 1, 1, 3}));
  EXPECT_EQ(column.present, (std::vector<uint8_t>{1, 0, 1, 1}));
}

TEST(Decoder, MissingEmptyAndWithoutAKind) {
  const Strings records = {"", WithX(Ints({})), WithX(""), WithX("") + WithX(Ints({5})),
                           WithX(Ints({6})) + WithX("")};
  const Decoded fixed = Decode(X(ValueType::kInt64, 1, true), records);
  EXPECT_EQ(Int64s(fixed), (Numbers{0, 0, 0, 5, 0}));
  EXPECT_EQ(fixed.present, (std::vector<uint8_t>{0, 0, 0, 1, 0}));
  const Decoded ragged = Decode(X(ValueType::kInt64, kAny, true), records);
  EXPECT_EQ(ragged.row_offsets, (Numbers{0, 0, 0, 0, 1, 1}));
  EXPECT_EQ(ragged.present, (std::vector<uint8_t>{0, 1, 0, 1, 0}));
  EXPECT_EQ(Decode(X(ValueType::kString, 1, true), {WithX(Text("a")), ""}).strings,
            (Strings{"a", ""}));
}

TEST(Decoder, MisfitsNameTheRecordAndTheFeature) {
  const Request pair = X(ValueType::kInt64, 2);
  const std::string good = WithX(Ints({1, 2}));
  EXPECT_EQ(Refusal(pair, {good, ""}), "1: feature 'x' is missing, which the schema forbids");
  EXPECT_EQ(Refusal(pair, {good, WithX(Text("a"))}),
            "1: feature 'x' is a BytesList, but the schema calls for an Int64List");
  for (const ValueType type : {ValueType::kInt64, ValueType::kInt8}) {
    for (const size_t count : {0, 1, 3, 2000}) {
      EXPECT_EQ(Refusal(X(type, 2), {good, WithX(Ints(Numbers(count, 1)))}),
                Concat("1: feature 'x' has ", count, " values, but its shape in the schema has 2"));
    }
  }
  EXPECT_EQ(Refusal(X(ValueType::kFloat64, 1), {WithX(FieldOf(2, FieldOf(1, "12345678")))}),
            "0: feature 'x' has 2 values, but its shape in the schema has 1");
  EXPECT_EQ(Refusal(X(ValueType::kString, 1), {WithX(Text("a") + Text("b"))}),
            "0: feature 'x' has 2 values, but its shape in the schema has 1");
  EXPECT_EQ(Refusal({{"x", ValueType::kInt16, true}}, {WithX(Text("odd"))}),
            "0: feature 'x' holds raw bytes that are not whole values of its dtype");
}

TEST(Decoder, IntegersAtTheEndsOfTheirTypeAndOnePast) {
  const std::tuple<ValueType, int64_t, int64_t> types[] = {
      {ValueType::kBool, 0, 1},           {ValueType::kInt8, -128, 127},
      {ValueType::kUInt8, 0, 255},        {ValueType::kInt16, -32768, 32767},
      {ValueType::kUInt16, 0, 65535},     {ValueType::kInt32, INT32_MIN, INT32_MAX},
      {ValueType::kUInt32, 0, UINT32_MAX}};
  for (const auto& [type, lowest, highest] : types) {
    for (const int64_t size : {1, 600}) {
      for (const int64_t value : {lowest - 1, lowest, highest, highest + 1}) {
        Numbers values(size);
        values.back() = value;
        const std::string misfit =
            Concat("0: feature 'x' holds ", value, ", which its dtype in the schema cannot");
        EXPECT_EQ(Refusal(X(type, size), {WithX(Ints(values))}),
                  value == lowest || value == highest ? "" : misfit);
      }
    }
  }
}

TEST(Decoder, RawBoolsAreZeroOrOne) {
  EXPECT_EQ(Decode({{"x", ValueType::kBool, true}, 3}, {WithX(Text("\x00\x02\xff"s))}).numbers,
            "\x00\x01\x01"s);
}

TEST(Decoder, OnlyFeatureListsIsStillARecord) {
  const std::string lists = FieldOf(2, EntryOf("steps", ""));
  EXPECT_EQ(Refusal(X(ValueType::kInt64, 1), {lists}),
            "0: feature 'x' is missing, which the schema forbids");
  EXPECT_EQ(Refusal(X(ValueType::kInt64, kAny), {lists + "\x38\x01"}), "");
}

TEST(Decoder, DamageIsRefusedByTheSurveyToo) {
  Strings records = {
      "\x38\x01",
      WithX(FieldOf(3, FieldOf(1, "\x01\x80"))),
      WithX(FieldOf(3, FieldOf(1, "\x01" + std::string(10, '\x80') + "\x01\x01"))),
      WithX(FieldOf(2, FieldOf(1, "12345"))),
      FieldOf(1, EntryOf("\xff", Ints({1}))),
      "\x0a" + VarintOf(UINT64_MAX),
      WithX(Ints({1})) + "\x3b\x44",
      WithX(Ints({1})) + std::string(100000, '\x3b') + std::string(100000, '\x3c'),
  };
  const std::string whole = WithX(Ints(Numbers(70, 300)));
  for (size_t size = 1; size < whole.size(); ++size) records.push_back(whole.substr(0, size));
  for (size_t i = 0; i < records.size(); ++i) {
    for (const int64_t size : Numbers{1, kAny}) {
      EXPECT_EQ(Refusal(X(ValueType::kInt64, size), {records[i]}), "0: "s + kNoExample) << i;
    }
    EXPECT_STREQ(Survey().Add(records[i]).message(), kNoExample) << i;
  }
}

TEST(Decoder, SizesThatNoRecordCanHave) {
  EXPECT_EQ(Refusal(X(ValueType::kInt8, -2), {}), "feature 'x' cannot have -2 values in a record");
  EXPECT_EQ(Refusal(X(ValueType::kInt8, kMaxRecordBytes + 1), {}),
            "feature 'x' cannot have 2147483648 values in a record");
}

}  // namespace
}  // namespace tfs
