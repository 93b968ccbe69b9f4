// The expected bytes were printed by protobuf's Python package.

#include "cc/example/encoder.h"

#include <gtest/gtest.h>

#include <numeric>

#include "cc/example/encoder_testing.h"
#include "cc/example/sparse.h"

namespace tfs {
namespace {

using Strings = std::vector<std::string>;

// The records in hex, or the error's message.
Strings Encode(std::vector<Feature> features, const Batch& batch,
               Message message = Message::kExample) {
  Plan plan;
  Strings records;
  Status status = Plan::Create(std::move(features), message, &plan);
  if (status.ok()) status = EncodeAll(plan, batch, &records);
  if (!status.ok()) return {status.message()};
  for (std::string& record : records) {
    std::string hex;
    for (const uint8_t byte : record) {
      hex += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
    }
    record = hex;
  }
  return records;
}

TEST(Encoder, KeysAreInByteOrder) {
  const std::vector<int32_t> b = {300};
  const std::vector<float> a = {1.5};
  const std::vector<std::string_view> ab = {"hi"};
  EXPECT_EQ(
      Encode({{"b", ValueType::kInt32}, {"a", ValueType::kFloat32}, {"ab", ValueType::kString}},
             {{ColumnOf(b), ColumnOf(a), ColumnOf(ab)}, 1}),
      Strings{"0a2a0a0d0a0161120812060a040000c03f0a0c0a02616212060a040a0268690a0b0a016212061a040a"
              "02ac02"});
}

TEST(Encoder, ValueEmptyAndMissing) {
  const std::vector<int8_t> values = {1, -1, 9};
  const std::vector<int32_t> offsets = {0, 2, 2, 3};
  const uint8_t present[] = {1, 1, 0};
  Column column = ColumnOf(values);
  column.row_offsets = OffsetsOf(offsets);
  column.present = present;
  EXPECT_EQ(Encode({{"x", ValueType::kInt8}}, {{column}, 3}),
            (Strings{"0a160a140a0178120f1a0d0a0b01ffffffffffffffffff01", "0a090a070a017812021a00",
                     "0a00"}));
}

TEST(Encoder, FeatureListWithAnEmptyStep) {
  const std::vector<int64_t> id = {7}, values = {1, 2}, rows = {0, 2}, steps = {0, 2, 2};
  Column column = ColumnOf(values);
  column.row_offsets = OffsetsOf(rows);
  column.step_offsets = OffsetsOf(steps);
  EXPECT_EQ(Encode({{"s", ValueType::kInt64, false, true}, {"id", ValueType::kInt64}},
                   {{column, ColumnOf(id)}, 1}, Message::kSequenceExample),
            Strings{"0a0d0a0b0a02696412051a030a010712130a110a0173120c0a061a040a0201020a021a00"});
}

TEST(Encoder, DenormalsAndRawBytes) {
  const std::vector<double> doubles = {1e-40, -0.1};
  const std::vector<uint16_t> halves = {0x0001, 0xC100};
  const std::vector<int16_t> shorts = {1, -1};
  EXPECT_EQ(Encode({{"x", ValueType::kFloat64}}, {{ColumnOf(doubles, 2)}, 1}),
            Strings{"0a130a110a0178120c120a0a08c2160100cdccccbd"});
  EXPECT_EQ(Encode({{"x", ValueType::kFloat16}}, {{ColumnOf(halves, 2)}, 1}),
            Strings{"0a130a110a0178120c120a0a0800008033000020c0"});
  EXPECT_EQ(Encode({{"x", ValueType::kInt16, true}}, {{ColumnOf(shorts, 2)}, 1}),
            Strings{"0a0f0a0d0a017812080a060a040100ffff"});
}

TEST(Encoder, ABadOffsetInALaterBlockNamesItsRow) {
  const std::vector<int64_t> values(100000);
  std::vector<int64_t> offsets(100001);
  offsets[77778] = -1;
  Column column = ColumnOf(values);
  column.row_offsets = OffsetsOf(offsets);
  EXPECT_EQ(Encode({{"x", ValueType::kInt64}}, {{column}, 100000, 5}),
            Strings{"feature 'x', row 77782: the row offsets are negative, decreasing or past the "
                    "end"});
}

TEST(Encoder, MemoryThatChangesAfterItWasMeasured) {
  for (const ValueType type : {ValueType::kInt64, ValueType::kFloat64, ValueType::kString}) {
    for (const bool is_list : {false, true}) {
      for (const int64_t wrong : {int64_t{-1}, int64_t{1}, int64_t{4000}, INT64_MAX}) {
        for (int part = 0; part < 3; ++part) {
          // The lists are too long to be encoded while they are measured.
          std::vector<int64_t> values(60000), rows = {0, 30000, 60000}, bytes(60001);
          std::iota(bytes.begin(), bytes.end(), 0);
          Column column = ColumnOf(values);
          column.row_offsets = OffsetsOf(rows);
          if (type == ValueType::kString) column.byte_offsets = OffsetsOf(bytes);
          column.num_bytes = 60000;
          const Batch batch = {{column}, 2};
          Plan plan;
          ASSERT_TRUE(
              Plan::Create({{"x", type, false, is_list}}, Message::kSequenceExample, &plan).ok());
          Encoder encoder;
          ASSERT_TRUE(encoder.Measure(plan, batch, {0, 2}).ok());

          if (part == 0) rows[1] = wrong;
          if (part == 1) std::fill(bytes.begin() + 1, bytes.end(), wrong);
          if (part == 2) std::fill(values.begin(), values.end(), wrong);
          std::vector<char> room(encoder.block_bytes() + kWriteSlack);
          const bool sizes_differ = part == 0 || (part == 1 && type == ValueType::kString) ||
                                    (part == 2 && type == ValueType::kInt64 && wrong != 1);
          EXPECT_EQ(encoder.Write(0, 0, room.data()).ok(), !sizes_differ);
        }
      }
    }
  }
}

TEST(Encoder, ShortListsOfIntegersAreWrittenAsTheyWereMeasured) {
  std::vector<int64_t> values = {1, 300, 5, 70000, -1}, rows = {0, 2, 5};
  Column column = ColumnOf(values);
  column.row_offsets = OffsetsOf(rows);
  const Batch batch = {{column}, 2};
  Plan plan;
  ASSERT_TRUE(Plan::Create({{"x", ValueType::kInt64}}, Message::kExample, &plan).ok());
  std::string records[2];
  for (const bool changes : {false, true}) {
    Encoder encoder;
    ASSERT_TRUE(encoder.Measure(plan, batch, {0, 2}).ok());
    if (changes) values[0] = rows[1] = INT64_MAX;
    records[changes].resize(encoder.block_bytes() + kWriteSlack);
    ASSERT_TRUE(encoder.Write(0, 0, records[changes].data()).ok());
    records[changes].resize(encoder.block_bytes());
  }
  EXPECT_EQ(records[0], records[1]);
}

TEST(Encoder, RecordAtTheLimitAndOnePastIt) {
  Plan plan;
  ASSERT_TRUE(Plan::Create({{"x", ValueType::kUInt8, true}}, Message::kExample, &plan).ok());
  // Measuring raw data reads none of it. The key and five nested headers take 33 bytes.
  Column column;
  column.num_items = 1;
  column.item_size = kMaxRecordBytes - 33;
  Encoder encoder;
  ASSERT_TRUE(encoder.Measure(plan, {{column}, 1}, {0, 1}).ok());
  EXPECT_EQ(encoder.block_bytes(), kMaxRecordBytes);
  ++column.item_size;
  EXPECT_EQ(encoder.Measure(plan, {{column}, 1}, {0, 1}).code(), Code::kInvalidArgument);
}

TEST(Plan, KeysThatAreNotText) {
  Plan plan;
  for (const char* key : {"\xff", "\xc3", "\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80"}) {
    EXPECT_FALSE(Plan::Create({{key, ValueType::kBool}}, Message::kExample, &plan).ok());
  }
  EXPECT_TRUE(Plan::Create({{"é列😀", ValueType::kBool}}, Message::kExample, &plan).ok());
}

TEST(Sparse, SortsAndFindsEmptyRows) {
  const int64_t indices[] = {2, 1, 0, 3, 2, 0}, shape[] = {4, 5};
  std::vector<int64_t> order(3), offsets(5);
  ASSERT_TRUE(SortSparse("x", {indices, shape, 3, 2}, 1, 4, order.data(), offsets.data()).ok());
  EXPECT_EQ(order, (std::vector<int64_t>{1, 2, 0}));
  EXPECT_EQ(offsets, (std::vector<int64_t>{0, 1, 1, 3, 3}));
}

}  // namespace
}  // namespace tfs
