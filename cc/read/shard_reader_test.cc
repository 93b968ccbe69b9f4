#include "cc/read/shard_reader.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "cc/frame/crc32c.h"
#include "cc/read/file_scan.h"
#include "cc/read/reader_testing.h"

namespace tfs {
namespace {

using Strings = std::vector<std::string>;

constexpr Compression kCompressions[] = {Compression::kNone, Compression::kGzip,
                                         Compression::kZlib};

// Whatever is given out, before an error too, must be right.
Status Read(std::shared_ptr<const RecordSet> set, const Strings& records, Range rows) {
  std::vector<int64_t> numbers;
  for (int64_t row = rows.begin; row < rows.end; ++row) numbers.push_back(row);
  CopyingSink sink;
  const Status status =
      Pass(std::move(set), {}, false).ReadRows(numbers.data(), numbers.size(), sink, nullptr);
  EXPECT_TRUE(std::equal(sink.records.begin(), sink.records.end(), records.begin() + rows.begin));
  EXPECT_EQ(status.ok(), sink.records.size() == numbers.size());
  return status;
}

Status ReadAll(const Output& output, const Strings& records) {
  return Read(output.Open(), records, {0, static_cast<int64_t>(records.size())});
}

testing::AssertionResult IsLoss(const Status& status, std::string_view start = "0.shard") {
  return testing::AssertionResult(status.code() == Code::kDataLoss &&
                                  std::string_view(status.message()).find(start) == 0)
         << status.message();
}

TEST(ShardReader, AcrossSpansPagesAndRestartsWithAndWithoutTheIndex) {
  Strings records = NumberedRecords(2500, 500);
  records[0] = records[7] = records.back() = "";
  records[1000].resize(3 * kRestartBytes);
  for (const Compression compression : kCompressions) {
    Output output(records, compression);
    EXPECT_STREQ(output.Open()->file(0).VerifyIndex().message(), "");
    for (const bool stored : {true, false}) {
      if (!stored) output.files.erase("0.seek");
      const auto set = output.Open();
      for (int64_t end = 2500; end > 60; end -= 50) {
        ASSERT_STREQ(Read(set, records, {end - 60, end}).message(), "");
      }
      EXPECT_STREQ(ReadAll(output, records).message(), "");
    }
  }
}

TEST(ShardReader, JoinedStreamsThatMeetAtOrBesideAMark) {
  for (const Compression compression : {Compression::kGzip, Compression::kZlib}) {
    for (const size_t size : {kMarkBytes - 1, kMarkBytes, kMarkBytes + 1}) {
      Strings records;
      for (const char byte : {'a', 'b', 'c'}) records.emplace_back(size - kFrameOverhead, byte);
      Output output;
      std::string& file = output.files["joined"];
      for (const std::string& record : records) {
        file += Output({record}, compression).files["0.shard"];
        file += Output({}, compression).files["0.shard"];
      }
      output.shards = {
          {"joined", compression, 3, file.size(), ExtendCrc(0, file), 3 * size, 0, "", {}}};
      const auto set = output.Open();
      for (int64_t row = 0; row < 3; ++row)
        EXPECT_STREQ(Read(set, records, {row, 3}).message(), "");
    }
  }
}

TEST(ShardReader, LocalFileThatShrinksOnceItIsOpen) {
  const Strings records = NumberedRecords(100, 500);
  Output output(records, Compression::kNone);
  ShardDescription& shard = output.shards[0];
  shard.path = Concat(testing::TempDir(), "/shrinks-", getpid());
  shard.index_path = shard.path + ".absent";
  std::ofstream(shard.path) << output.files["0.shard"];
  std::shared_ptr<const RecordSet> set;
  ASSERT_TRUE(RecordSet::Open(output.shards, OpenLocalForReading, {}, &set).ok());
  EXPECT_STREQ(Read(set, records, {0, 100}).message(), "");
  EXPECT_EQ(truncate(shard.path.c_str(), shard.bytes - 1), 0);
  EXPECT_TRUE(IsLoss(Read(set, records, {0, 100}), shard.path + " is damaged: record 99:"));
  unlink(shard.path.c_str());
}

TEST(ShardReader, EachFlipAndCutOfAPlainShardNamesItsRecord) {
  const Strings records = NumberedRecords(40, 100);
  Output output(records, Compression::kNone);
  std::string& file = output.files["0.shard"];
  const std::string whole = file;
  ASSERT_GT(whole.size(), kSpanBytes);
  for (size_t record = 0, at = 0; record < records.size(); ++record) {
    const std::string start = Concat("0.shard is damaged: record ", record, ":");
    for (size_t end = at + records[record].size() + kFrameOverhead; at < end; ++at) {
      (file = whole)[at] ^= 1 << at % 8;
      ASSERT_TRUE(IsLoss(ReadAll(output, records), start)) << at;
      file = whole.substr(0, at);
      ASSERT_TRUE(IsLoss(ReadAll(output, records), start)) << at;
    }
  }
}

TEST(ShardReader, EachFlipAndCutOfAnIndex) {
  const Strings records = NumberedRecords(140, kSpanBytes / 2 + 200);
  for (const Compression compression : {Compression::kNone, Compression::kGzip}) {
    Output output(records, compression);
    std::string& file = output.files["0.seek"];
    const std::string whole = file;
    for (size_t at = 0; at < whole.size(); ++at) {
      (file = whole)[at] ^= 1 << at % 8;
      ASSERT_TRUE(IsLoss(ReadAll(output, records), "0.shard: record 0 cannot be found")) << at;
      file = whole.substr(0, at);
      ASSERT_TRUE(IsLoss(ReadAll(output, records), "0.shard: record 0 cannot be found")) << at;
    }
  }
}

// Some bits of a stream, as its header's time, have no bearing on the records.
TEST(ShardReader, EachFlipAndCutOfACompressedShardIsAnErrorOrHarmless) {
  const Strings records = NumberedRecords(20, 50);
  for (const Compression compression : {Compression::kGzip, Compression::kZlib}) {
    for (const bool stored : {true, false}) {
      Output output(records, compression);
      if (!stored) output.shards[0].index_path = "";
      std::string& file = output.files["0.shard"];
      const std::string whole = file;
      for (size_t at = 0; at < whole.size(); ++at) {
        (file = whole)[at] ^= 1 << at % 8;
        const Status flipped = ReadAll(output, records);
        ASSERT_TRUE((stored && flipped.ok()) || IsLoss(flipped)) << at;
        file = whole.substr(0, at);
        const Status cut = ReadAll(output, records);
        ASSERT_TRUE((stored && at + 10 >= whole.size() && cut.ok()) || IsLoss(cut)) << at;
      }
    }
  }
}

TEST(ShardReader, DamageBeforeARestartSparesWhatFollowsIt) {
  const Strings records = NumberedRecords(1000, 500);
  Output output(records, Compression::kGzip);
  output.files["0.shard"].replace(100, 50, 50, '\xff');
  EXPECT_TRUE(IsLoss(Read(output.Open(), records, {0, 100})));
  EXPECT_STREQ(Read(output.Open(), records, {900, 1000}).message(), "");
}

TEST(ShardReader, ReplacedBySoundRecordsOfTheSameSizes) {
  const Strings records = {"one", "two", "six"};
  for (const Compression compression : kCompressions) {
    for (const bool stored : {true, false}) {
      for (const bool already_read : {true, false}) {
        Output output(records, compression);
        if (!stored) output.shards[0].index_path = "";
        const auto set = output.Open();
        ASSERT_TRUE(!already_read || Read(set, records, {0, 3}).ok());
        output.files = Output({"two", "one", "six"}, compression).files;
        EXPECT_TRUE(IsLoss(Read(set, records, {0, 1})));
      }
    }
  }
}

// A manifest and an index that agree with each other, on one span that the file does not hold.
void Claim(Output& output, uint32_t records, uint32_t bytes) {
  std::string page(12, '\0'), tail(60, '\0');
  Store(Span{records, bytes, 0}, page.data());
  char* out = Store(ExtendCrc(0, page), &tail[16]);
  for (const uint64_t field : {1u, 0u, records, bytes}) out = Store(field, out);
  Copy("tfsseek2", out);
  output.files["0.seek"] = page + tail;
  output.shards[0].index = {72, ExtendCrc(0, tail)};
  output.shards[0].records = records;
  output.shards[0].bytes = bytes;
}

TEST(ShardReader, LengthFarPastTheFileTakesNoMemory) {
  for (const Compression compression : kCompressions) {
    Output output({"a"}, compression);
    Claim(output, 2, UINT32_MAX);
    Buffer memory;
    const char* frame;
    EXPECT_STREQ(output.Open()->file(0).Read({1, 2}, &memory, &frame).message(),
                 "0.shard is damaged: record 1: the file ends before this record does");
    EXPECT_LT(memory.capacity(), 64u << 20);
  }
}

TEST(ShardReader, RecordSoLongThatTheFileIsAskedFirst) {
  const Strings records = {std::string(33 << 20, 'x')};
  for (const Compression compression : {Compression::kNone, Compression::kGzip}) {
    EXPECT_STREQ(ReadAll(Output(records, compression), records).message(), "");
  }
}

TEST(ShardReader, MoreRecordsThanTheBytesCanHold) {
  Output output({"a"}, Compression::kNone);
  Claim(output, 2, 17);
  EXPECT_STREQ(
      output.Open()->file(0).VerifyIndex().message(),
      "0.shard: record 0 cannot be found, because the index 0.seek describes another file");
}

}  // namespace
}  // namespace tfs
