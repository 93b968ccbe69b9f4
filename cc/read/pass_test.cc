#include "cc/read/pass.h"

#include <gtest/gtest.h>

#include <future>

#include "cc/frame/crc32c.h"
#include "cc/read/reader_testing.h"

namespace tfs {
namespace {

using Strings = std::vector<std::string>;

struct ViewingSink : RecordSink {
  Status Add(const std::string_view* added, size_t count, size_t* refused) override {
    views.insert(views.end(), added, added + count);
    *refused = std::find(added, added + count, unwanted) - added;
    return *refused == count ? Status() : InvalidArgument("unwanted");
  }
  bool keeps_views() const override { return true; }

  std::vector<std::string_view> views;
  std::string_view unwanted;
};

Strings ReadAtOnce(const Output& output, const OrderOptions& options) {
  Pass pass(output.Open(), options, false);
  CopyingSink sink;
  EXPECT_STREQ(pass.Read({0, pass.size()}, sink, nullptr).message(), "");
  return std::move(sink.records);
}

// The threads take batches in turn. Each looks at its views only when the batch is whole.
Status ReadInThreads(Pass& pass, int64_t batch, Strings* found) {
  found->resize(pass.size());
  std::atomic<int64_t> next = 0;
  const auto work = [&]() -> Status {
    for (int64_t first; (first = next.fetch_add(batch)) < pass.size();) {
      ViewingSink sink;
      HeldWindows held;
      TFS_RETURN_IF_ERROR(pass.Read({first, std::min(first + batch, pass.size())}, sink, &held));
      std::copy(sink.views.begin(), sink.views.end(), found->begin() + first);
    }
    return {};
  };
  std::future<Status> threads[4];
  for (auto& thread : threads) thread = std::async(std::launch::async, work);
  Status status;
  for (auto& thread : threads) {
    if (const Status result = thread.get(); !result.ok()) status = result;
  }
  return status;
}

TEST(Pass, PartsHoldEveryRecordOnce) {
  const Strings records = NumberedRecords(3001, 200);
  for (const Compression compression : {Compression::kNone, Compression::kZlib}) {
    for (const int dealt_to : {0, 4}) {
      const Output output(records, compression, dealt_to, 200 << 10);
      for (const bool shuffle : {false, true}) {
        Strings found;
        for (int part = 0; part < 3; ++part) {
          const Strings held = ReadAtOnce(output, {shuffle, 1, 2, part, 3});
          found.insert(found.end(), held.begin(), held.end());
        }
        EXPECT_EQ(found == records, !shuffle);
        std::sort(found.begin(), found.end(),
                  [](const auto& a, const auto& b) { return std::stoi(a) < std::stoi(b); });
        EXPECT_TRUE(found == records);
      }
    }
  }
}

TEST(Pass, ThreadsGetWhatOneCallGets) {
  // Enough for two shuffled windows, so that the second is read ahead.
  const Output output(NumberedRecords(13000, 2000), Compression::kNone, 3);
  for (const bool shuffle : {false, true}) {
    const Strings expected = ReadAtOnce(output, {shuffle});
    ASSERT_LT(Order(*output.Open(), {shuffle}).usual_window_size(), 13000);
    Pass pass(output.Open(), {shuffle}, true);
    // The second time round, the windows are used ones.
    for (const int64_t batch : {7, 1100}) {
      Strings found;
      ASSERT_STREQ(ReadInThreads(pass, batch, &found).message(), "");
      EXPECT_TRUE(found == expected);
    }
  }
}

TEST(Pass, HeavyWindowsAreReadInPartsAndInTheSameOrder) {
  Strings records = NumberedRecords(200000, 10);
  for (size_t i = 0; i < 48; ++i) records[150000 + i].resize(1 << 20, 'x');
  for (const int dealt_to : {0, 3}) {
    const Output output(records, Compression::kNone, dealt_to);
    const auto set = output.Open();
    for (const bool shuffle : {false, true}) {
      for (const Steps steps : {Steps{}, Steps{7, 10, 9999, 1, 2}}) {
        Pass pass(set, {shuffle, 1, 2, 0, 1, 0, steps}, true);
        Strings expected, found;
        for (Range window = {0, 0}; window.end < pass.size();) {
          window = pass.order().WindowAt(window.end);
          for (const int64_t row : RowsOf(*set, pass.order().Select(window))) {
            expected.push_back(records[row]);
          }
        }
        ASSERT_STREQ(ReadInThreads(pass, 1000, &found).message(), "");
        EXPECT_TRUE(found == expected);
        for (int64_t turn = 0; !shuffle && turn < pass.size();) {
          const int64_t end = turn + pass.CountFitting({turn, pass.size()}, 1 << 20);
          size_t bytes = 0;
          for (; turn < end; ++turn) bytes += found[turn].size();
          EXPECT_LT(bytes, 8 << 20);
        }
      }
    }
  }
}

TEST(Pass, ThreadsShareOneScanAndItsMarks) {
  const Strings records = NumberedRecords(3000, 2000);
  Output output(records, Compression::kGzip);
  output.files.erase("0.seek");
  Pass pass(output.Open(), {true}, true);
  Strings found;
  ASSERT_STREQ(ReadInThreads(pass, 50, &found).message(), "");
  for (const std::string& record : found) ASSERT_EQ(record, records[std::stoi(record)]);
}

TEST(Pass, ThreadsThatShareAWindowGetItsDamageWhereItLies) {
  const Strings records = NumberedRecords(3000, 100);
  Output output(records, Compression::kNone, 3);
  output.files["1.shard"].clear();
  Pass pass(output.Open(), {}, true);
  Strings found;
  EXPECT_EQ(std::string(ReadInThreads(pass, 1, &found).message()).substr(0, 27),
            "1.shard is damaged: record ");
  // Each of the four threads ends at a row of that shard.
  Strings expected(3000);
  for (const int row : {0, 2, 3, 5, 6, 8, 9}) expected[row] = records[row];
  EXPECT_TRUE(found == expected);
}

TEST(Pass, SoundRecordsOfADamagedPieceAreStillGiven) {
  const Strings records = NumberedRecords(3000, 100);
  Output output(records, Compression::kNone);
  std::string& file = output.files["0.shard"];
  file[file.find(records[2000]) - kFrameHeader] ^= 1;
  Pass pass(output.Open(), {}, false);
  CopyingSink sink;
  ASSERT_STREQ(pass.Read({0, 1900}, sink, nullptr).message(), "");
  ASSERT_STREQ(pass.Read({2100, 3000}, sink, nullptr).message(), "");
  EXPECT_EQ(sink.records[1899], records[1899]);
  EXPECT_EQ(sink.records[1900], records[2100]);
  EXPECT_EQ(std::string(pass.Read({1900, 2100}, sink, nullptr).message()).substr(0, 32),
            "0.shard is damaged: record 2000:");
}

TEST(Pass, BackwardsAndTwiceOver) {
  const Strings records = NumberedRecords(3000, 4000);
  const Output output(records, Compression::kNone);
  Pass pass(output.Open(), {}, true);
  ViewingSink sink;
  HeldWindows held;
  Strings expected;
  for (int64_t i = 0; i < 200; ++i) {
    const int64_t row = 2999 - i % 100 * 30;
    ASSERT_TRUE(pass.Read({row, row + 1}, sink, &held).ok());
    expected.push_back(records[row]);
    if (i % 50 != 49) continue;
    EXPECT_TRUE(Strings(sink.views.begin(), sink.views.end()) == std::exchange(expected, {}));
    sink.views.clear();
    held.clear();
  }
}

TEST(Pass, RefusalNamesTheFileAndItsOwnRecord) {
  const Strings records = NumberedRecords(1000, 10);
  const Output output(records, Compression::kNone, 3);
  for (const bool shuffle : {false, true}) {
    Pass pass(output.Open(), {shuffle}, false);
    ViewingSink sink;
    sink.unwanted = records[3 * 123 + 2];
    HeldWindows held;
    EXPECT_STREQ(pass.Read({0, 1000}, sink, &held).message(), "2.shard: record 123: unwanted");
  }
}

}  // namespace
}  // namespace tfs
