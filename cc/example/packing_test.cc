#include "cc/example/packing.h"

#include <gtest/gtest.h>

#include "cc/example/decoder_testing.h"

namespace tfs {
namespace {

using Numbers = std::vector<int64_t>;

std::string ShapeOf(const Numbers& dims) {
  std::string shape;
  for (const int64_t size : dims) shape += FieldOf(2, "\x08" + VarintOf(size));
  return FieldOf(2, shape);
}

std::string TensorOf(ValueType type, const Numbers& dims, const std::string& values) {
  return "\x08" + VarintOf(static_cast<int>(type)) + ShapeOf(dims) + values;
}

std::string BytesEntry(const std::string& key, const std::vector<std::string>& items) {
  std::string list;
  for (const std::string& item : items) list += FieldOf(1, item);
  return EntryOf(key, FieldOf(1, list));
}

// The message of an error, or else "".
std::string Decode(ValueType type, const Packing& packing, const std::vector<std::string>& maps,
                   std::vector<Decoded>* columns) {
  std::vector<Request> requests = {
      {{"x", type, type != ValueType::kString}, Request::kAnySize, false, packing}};
  if (packing.has_shapes) requests.push_back({{"x/shape", ValueType::kInt64}});
  std::unique_ptr<Decoder> decoder;
  if (const Status status = Decoder::Create(requests, &decoder); !status.ok()) {
    return status.message();
  }
  std::vector<std::string> records;
  for (const std::string& map : maps) records.push_back(FieldOf(1, map));
  return DecodeAll(*decoder, records, columns).message();
}

std::string Problem(const std::string& message) { return TensorProto().Parse(message).message(); }

TEST(TensorProto, ReadsWhatTensorFlowWrote) {
  // tf.io.serialize_tensor(tf.constant([[1, 2]], tf.uint8))
  const std::string message = "\x08\x04\x12\x08\x12\x02\x08\x01\x12\x02\x08\x02\x22\x02\x01\x02";
  TensorProto tensor;
  ASSERT_TRUE(tensor.Parse(message).ok());
  EXPECT_EQ(tensor.type(), ValueType::kUInt8);
  EXPECT_EQ(tensor.dims(), Numbers({1, 2}));
  std::string values(2, 0);
  tensor.CopyTo(values.data());
  EXPECT_EQ(values, "\x01\x02");
  for (size_t size : {0, 1, 3, 11, 13, 15}) EXPECT_NE(Problem(message.substr(0, size)), "");
}

TEST(TensorProto, JoinsPackedAndSingleEntriesAndRepeatsTheLast) {
  const std::string message = TensorOf(ValueType::kInt8, {5}, FieldOf(7, "\x01\x02") + "\x38\x03");
  TensorProto tensor;
  ASSERT_TRUE(tensor.Parse(message).ok());
  EXPECT_EQ(tensor.num_filled(), 2);
  std::string values(5, 0);
  tensor.CopyTo(values.data());
  EXPECT_EQ(values, "\x01\x02\x03\x03\x03");
}

TEST(TensorProto, RefusesWhatCannotBe) {
  for (const Numbers& dims : {Numbers{-1}, {1 << 16, 1 << 16}, {1 << 30, 0}, {0, INT64_MAX}}) {
    EXPECT_EQ(Problem(TensorOf(ValueType::kInt8, dims, "")), "has an impossible shape");
  }
  EXPECT_EQ(Problem(TensorOf(ValueType::kComplex64, {1}, FieldOf(9, "half"))),
            "has damaged values");
  EXPECT_EQ(Problem(TensorOf(ValueType::kString, {1}, FieldOf(4, "\x05xy"))),
            "has damaged strings");
  EXPECT_EQ(Problem("\x08\x15"), "has the unsupported DataType 21");
}

TEST(Packing, TensorsGiveTheirShapesAlsoInAnUnusualRecord) {
  const Packing packing = {Packing::kTensor, false, true, true, {-1, -1}};
  const std::string wide = TensorOf(ValueType::kString, {1, 2}, FieldOf(4, "\x01\x02xyz"));
  const std::string tall = TensorOf(ValueType::kString, {2, 1}, FieldOf(8, "w"));
  std::vector<Decoded> columns;
  const std::string repeated_key = BytesEntry("x", {wide}) + BytesEntry("x", {tall});
  ASSERT_EQ(Decode(ValueType::kString, packing, {BytesEntry("x", {wide, tall}), "", repeated_key},
                   &columns),
            "");
  EXPECT_EQ(columns[0].strings, std::vector<std::string>({"x", "yz", "w", "w", "w", "w"}));
  EXPECT_EQ(columns[0].row_offsets, Numbers({0, 2, 2, 3}));
  EXPECT_EQ(columns[0].step_offsets, Numbers({0, 2, 4, 6}));
  EXPECT_EQ(columns[1].numbers, BytesOf(Numbers{1, 2, 2, 1, 2, 1}));
  EXPECT_EQ(columns[1].row_offsets, Numbers({0, 4, 4, 6}));
}

TEST(Packing, AStoredShapeBoundsItsItemWhereverItStands) {
  const Packing packing = {Packing::kZlib, true, false, true, {-1, -1}};
  const std::string shape = EntryOf("x/shape", FieldOf(3, FieldOf(1, "\x02\x02")));
  const std::string good = BytesEntry("x", {Deflated("abcd")});
  std::vector<Decoded> columns;
  ASSERT_EQ(Decode(ValueType::kUInt8, packing, {shape + good, good + shape}, &columns), "");
  EXPECT_EQ(columns[0].numbers, "abcdabcd");
  EXPECT_EQ(
      Decode(ValueType::kUInt8, packing, {BytesEntry("x", {Deflated("abcde")}) + shape}, &columns),
      "0: feature 'x' inflates to more than the 4 bytes that it may have");
}

TEST(Packing, RefusesARequestThatMakesNoSense) {
  std::vector<Decoded> columns;
  const std::string refusal = "feature 'x' cannot be packed in that way";
  EXPECT_EQ(Decode(ValueType::kString, {Packing::kZlib, true, false, false, {}}, {}, &columns),
            refusal);
  EXPECT_EQ(Decode(ValueType::kInt8, {Packing::kBytes, true, false, false, {-2}}, {}, &columns),
            refusal);
  EXPECT_EQ(Decode(ValueType::kInt8, {Packing::kRecord, false, false, false, {}}, {}, &columns),
            refusal);
}

TEST(ValueInflater, SizesAroundTheMeasuredOneAndTheLimit) {
  ValueInflater inflater;
  constexpr size_t kEdge = ValueInflater::kUnmeasuredBytes;
  for (const size_t size : {size_t{1}, kEdge, kEdge + 1, kEdge + 2}) {
    std::string bytes(size, 'a');
    bytes.back() = 'z';
    const std::string stream = Deflated(bytes);
    std::string_view value;
    EXPECT_EQ(inflater.Inflate(stream, size - 1, &value), ValueInflater::Result::kTooLarge);
    ASSERT_EQ(inflater.Inflate(stream, size, &value), ValueInflater::Result::kOk);
    EXPECT_TRUE(value == bytes);
  }
}

}  // namespace
}  // namespace tfs
