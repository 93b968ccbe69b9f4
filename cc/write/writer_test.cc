#include "cc/write/writer.h"

#include <gtest/gtest.h>
#include <unistd.h>
#include <zlib.h>

#include <future>
#include <map>
#include <random>
#include <set>

#include "cc/example/encoder_testing.h"
#include "cc/frame/scanner.h"

namespace tfs {
namespace {

using Strings = std::vector<std::string>;

// Files in memory. `hook` runs before each write and close, and can fail it or hold it up.
struct Disk {
  class MemoryFile : public File {
   public:
    MemoryFile(Disk& disk, std::string& content) : disk_(disk), content_(content) {}
    Status Append(std::string_view bytes) override {
      TFS_RETURN_IF_ERROR(disk_.hook(false));
      content_ += bytes;
      return {};
    }
    Status Close() override { return disk_.hook(true); }

   private:
    Disk& disk_;
    std::string& content_;
  };

  WriterOptions Options(int threads) {
    WriterOptions options;
    options.num_threads = threads;
    options.level = 1;
    options.open = [this](const std::string& path, std::unique_ptr<File>* file) {
      const std::lock_guard lock(mutex);
      *file = std::make_unique<MemoryFile>(*this, files[path]);
      return Status();
    };
    return options;
  }

  std::mutex mutex;
  std::map<std::string, std::string> files;
  std::function<Status(bool closing)> hook = [](bool) { return Status(); };
};

Strings SomeRecords(size_t count) {
  std::mt19937 random(1);
  Strings records;
  for (size_t i = 0; i < count; ++i) {
    records.push_back(std::to_string(i) + std::string(random() % 900, 'a' + random() % 9));
  }
  records[count / 2].resize(700 << 10);
  return records;
}

Status Append(RecordWriter& writer, const Strings& records, size_t batch) {
  for (size_t i = 0; i < records.size(); i += batch) {
    const auto end = records.begin() + std::min(i + batch, records.size());
    TFS_RETURN_IF_ERROR(writer.Append(StringSource({records.begin() + i, end})));
  }
  return {};
}

Status WriteAll(const WriterOptions& options, const Strings& records, size_t batch) {
  RecordWriter writer(options);
  TFS_RETURN_IF_ERROR(Append(writer, records, batch));
  return writer.Close();
}

// Expects exactly one stream.
std::string Inflate(std::string bytes) {
  std::string out(16 << 20, '\0');
  z_stream stream = {};
  inflateInit2(&stream, 32 + MAX_WBITS);
  stream.next_in = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_in = bytes.size();
  stream.next_out = reinterpret_cast<Bytef*>(out.data());
  stream.avail_out = out.size();
  EXPECT_EQ(inflate(&stream, Z_FINISH), Z_STREAM_END);
  EXPECT_EQ(stream.avail_in, 0u);
  inflateEnd(&stream);
  return out.substr(0, stream.total_out);
}

Strings Read(const std::string& file) {
  Strings records;
  Scanner scanner([&](std::string_view record) {
    records.emplace_back(record);
    return Status();
  });
  EXPECT_TRUE(scanner.Feed(file).ok() && scanner.Finish().ok());
  return records;
}

TEST(Writer, BytesDependOnNeitherThreadsNorBatches) {
  const Strings records = SomeRecords(5000);
  for (const Compression compression :
       {Compression::kNone, Compression::kGzip, Compression::kZlib}) {
    for (const int num_shards : {0, 3}) {
      std::set<std::map<std::string, std::string>> outputs;
      for (const auto& [threads, batch] : {std::pair(1, 1), {2, 333}, {7, 5000}}) {
        Disk disk;
        WriterOptions options = disk.Options(threads);
        options.compression = compression;
        options.num_shards = num_shards;
        options.shard_bytes = 2 << 20;
        ASSERT_TRUE(WriteAll(options, records, batch).ok());
        outputs.insert(disk.files);
      }
      ASSERT_EQ(outputs.size(), 1u);
      Strings found(records.size());
      size_t count = 0, shard = 0;
      for (const auto& [name, file] : *outputs.begin()) {
        if (name != Concat(shard, ".shard")) continue;
        const Strings held = Read(compression == Compression::kNone ? file : Inflate(file));
        for (size_t i = 0; i < held.size(); ++i, ++count) {
          found.at(num_shards ? i * num_shards + shard : count) = held[i];
        }
        ++shard;
      }
      EXPECT_EQ(shard, num_shards ? 3u : 2u);
      EXPECT_TRUE(found == records);
    }
  }
}

TEST(Writer, ShardEndsBeforeTheRecordThatWouldPassItsSize) {
  for (const size_t batch : {1, 9}) {
    Disk disk;
    WriterOptions options = disk.Options(2);
    options.shard_bytes = 2 * (kFrameOverhead + 1);
    options.index = true;
    const std::string large(99, 'x');
    ASSERT_TRUE(WriteAll(options, {"a", "b", "c", large, large}, batch).ok());
    EXPECT_EQ(disk.files.size(), 12u);
    EXPECT_EQ(Read(disk.files["0.shard"]), (Strings{"a", "b"}));
    EXPECT_EQ(disk.files["0.index"], "0 17\n17 17\n");
    EXPECT_EQ(Read(disk.files["1.shard"]), Strings{"c"});
    EXPECT_EQ(Read(disk.files["3.shard"]), Strings{large});
  }
}

TEST(Writer, FailureOfAnyWriteOrCloseIsKept) {
  const Strings records = SomeRecords(3000);
  for (const Compression compression : {Compression::kNone, Compression::kGzip}) {
    for (int failing = 0, calls = 1; failing < calls; ++failing) {
      Disk disk;
      std::atomic<int> call = 0;
      disk.hook = [&](bool) {
        return call++ == failing ? Status(Code::kUnknown, "full") : Status();
      };
      WriterOptions options = disk.Options(3);
      options.compression = compression;
      RecordWriter writer(options);
      static_cast<void>(Append(writer, records, 1000));
      const Status status = writer.Close();
      if (call <= failing) break;
      calls = failing + 2;
      EXPECT_STREQ(status.message(), "full");
      EXPECT_STREQ(Append(writer, records, 1).message(), "full");
    }
  }
}

TEST(Writer, StalledDiskHoldsTheProducerBackUntilItFails) {
  Disk disk;
  std::promise<void> stalled, resume;
  std::once_flag once;
  disk.hook = [&](bool) {
    std::call_once(once, [&] {
      stalled.set_value();
      resume.get_future().wait();
    });
    return Status(Code::kUnknown, "gone");
  };
  RecordWriter writer(disk.Options(2));
  const std::string record(1000, 'x');
  auto producer = std::async(std::launch::async, [&] {
    return writer.Append(StringSource(std::vector<std::string_view>(200000, record)));
  });
  stalled.get_future().wait();
  EXPECT_EQ(producer.wait_for(std::chrono::milliseconds(200)), std::future_status::timeout);
  EXPECT_LT(writer.framed_bytes(), 8u << 20);
  resume.set_value();
  EXPECT_STREQ(producer.get().message(), "gone");
}

TEST(Writer, ManyThreadsAppendEachRecordOnce) {
  Disk disk;
  RecordWriter writer(disk.Options(3));
  const Strings records = SomeRecords(1500);
  std::vector<std::future<Status>> producers;
  for (const size_t batch : {1, 7, 400, 1500}) {
    producers.push_back(
        std::async(std::launch::async, [&, batch] { return Append(writer, records, batch); }));
  }
  for (auto& producer : producers) ASSERT_TRUE(producer.get().ok());
  ASSERT_TRUE(writer.Close().ok());
  const Strings found = Read(disk.files["0.shard"]);
  const std::multiset<std::string> counts(found.begin(), found.end());
  EXPECT_EQ(writer.shards()[0].records, 4 * records.size());
  for (const std::string& record : records) ASSERT_EQ(counts.count(record), 4u);
  EXPECT_EQ(Append(writer, records, 1).code(), Code::kFailedPrecondition);
}

TEST(Writer, FailStopsAnAppendInProgress) {
  Disk disk;
  WriterOptions options = disk.Options(3);
  options.compression = Compression::kGzip;
  RecordWriter writer(options);
  const std::string record(1 << 20, 'x');
  auto producer = std::async(std::launch::async, [&] {
    return writer.Append(StringSource(std::vector<std::string_view>(100000, record)));
  });
  while (writer.num_framed() < 5) std::this_thread::yield();
  writer.Fail(Status(Code::kCancelled, "stop"));
  const auto files = disk.files;
  EXPECT_STREQ(producer.get().message(), "stop");
  EXPECT_TRUE(files == disk.files);
}

TEST(Writer, ColumnsGiveTheEncodersRecordsAndItsFirstError) {
  std::vector<double> values(300000, 0.5);
  Plan plan;
  ASSERT_TRUE(Plan::Create({{"x", ValueType::kFloat64}}, Message::kExample, &plan).ok());
  const Batch batch = {{ColumnOf(values, 3)}, 100000};
  Strings expected;
  ASSERT_TRUE(EncodeAll(plan, batch, &expected).ok());
  Disk disk;
  Disk other_disk;
  RecordWriter writer(disk.Options(4)), failing(other_disk.Options(4));
  ASSERT_TRUE(writer.Append(ExampleSource(plan, batch)).ok() && writer.Close().ok());
  EXPECT_TRUE(Read(disk.files["0.shard"]) == expected);

  std::fill(values.begin() + 3 * 40000, values.end(), 1e300);
  const std::string message = failing.Append(ExampleSource(plan, batch)).message();
  EXPECT_EQ(message.substr(0, 23), "feature 'x', row 40000:");
}

Arrangement Shuffling(uint64_t memory_bytes) {
  Arrangement arrangement;
  arrangement.shuffle = true;
  arrangement.shuffle_bytes = memory_bytes;
  arrangement.splits = {{"a", 0.75}, {"b", 0.25}};
  arrangement.scratch = Concat(testing::TempDir(), getpid(), "-", memory_bytes, "-");
  return arrangement;
}

TEST(Writer, ShuffleDoesNotDependOnMemoryOrThreads) {
  const Strings records = SomeRecords(2000);
  std::map<std::string, std::string> first;
  // The first keeps nearly all in memory, and the last must scatter buckets again.
  for (const uint64_t memory : {64 << 20, 1 << 20, 3 << 10}) {
    Disk disk;
    RecordWriter writer(disk.Options(1 + memory % 5), Shuffling(memory));
    ASSERT_TRUE(Append(writer, records, 1 + memory % 777).ok() && writer.Close().ok());
    Strings found = Read(disk.files["a0.shard"]);
    EXPECT_EQ(found.size(), 1500u);
    for (const std::string& record : Read(disk.files["b0.shard"])) found.push_back(record);
    EXPECT_TRUE(found != records);
    EXPECT_TRUE(std::multiset(found.begin(), found.end()) ==
                std::multiset(records.begin(), records.end()));
    if (first.empty()) first = disk.files;
    EXPECT_TRUE(disk.files == first);
  }
}

// Scalars, ragged rows with gaps, exact float64, strings and a feature list.
struct MixedColumns {
  MixedColumns(int64_t num_rows, int seed) {
    std::mt19937 random(seed);
    for (int64_t row = 0; row < num_rows; ++row) {
      ids.push_back(random());
      doubles.insert(doubles.end(), {random() / 3.0, 0.5});
      present.push_back(random() % 5 != 0);
      strings.push_back(std::string_view("a text of some length").substr(random() % 20));
      for (int steps = random() % 3; steps > 0; --steps) {
        for (int count = random() % 40; count > 0; --count) numbers.push_back(random());
        step_offsets.push_back(numbers.size());
      }
      row_steps.push_back(step_offsets.size() - 1);
      row_values.push_back(numbers.size());
    }
    Column ragged = ColumnOf(numbers), list = ColumnOf(numbers);
    ragged.row_offsets = OffsetsOf(row_values);
    ragged.present = present.data();
    list.row_offsets = OffsetsOf(row_steps);
    list.step_offsets = OffsetsOf(step_offsets);
    batch = {{ColumnOf(ids), ColumnOf(doubles, 2), ColumnOf(strings), ragged, list}, num_rows};
  }

  static std::vector<Feature> Features() {
    std::vector<Feature> features = {{"id", ValueType::kInt64},
                                     {"double", ValueType::kFloat64},
                                     {"string", ValueType::kString},
                                     {"ragged", ValueType::kInt16},
                                     {"list", ValueType::kInt16}};
    features[1].exact = true;
    features[4].is_list = true;
    return features;
  }

  std::vector<int64_t> ids;
  std::vector<double> doubles;
  std::vector<std::string_view> strings;
  std::vector<int16_t> numbers;
  std::vector<uint8_t> present;
  std::vector<int32_t> step_offsets = {0}, row_steps = {0}, row_values = {0};
  Batch batch;
};

TEST(Writer, RowsThatAreGatheredComeAsTheSorterWouldGiveThem) {
  Plan plan;
  ASSERT_TRUE(Plan::Create(MixedColumns::Features(), Message::kSequenceExample, &plan).ok());
  std::deque<MixedColumns> parts;
  for (const int num_rows : {3000, 1, 0, 5000}) parts.emplace_back(num_rows, num_rows);
  std::set<std::map<std::string, std::string>> outputs;
  for (const size_t num_lasting : {0, 2, 4}) {
    Disk disk;
    RecordWriter writer(disk.Options(3), Shuffling(1 << 20));
    for (size_t i = 0; i < parts.size(); ++i) {
      const auto lasting = i < num_lasting ? std::optional(Extras()) : std::nullopt;
      ASSERT_TRUE(writer.AppendExamples(plan, parts[i].batch, lasting).ok());
    }
    EXPECT_EQ(writer.framed_bytes() == 0, num_lasting == parts.size());
    ASSERT_TRUE(writer.Close().ok());
    EXPECT_EQ(Read(disk.files["a0.shard"]).size() + Read(disk.files["b0.shard"]).size(), 8001u);
    outputs.insert(disk.files);
  }
  EXPECT_EQ(outputs.size(), 1u);
}

TEST(SortByKey, AgreesWithTheStandardSort) {
  struct Item {
    uint64_t key;
  };
  std::mt19937_64 random(1);
  for (const size_t count : {0, 24, 25, 1000, 100000}) {
    for (const uint64_t mask :
         {~0ull, 0xFFull, 0xFF000000000000FFull, 0x8000100002000FFFull, 0ull}) {
      std::vector<uint64_t> expected(count);
      std::vector<Item> items;
      for (uint64_t& key : expected) items.push_back({key = random() & mask});
      std::sort(expected.begin(), expected.end());
      SortByKey(items.data(), items.data() + count);
      for (size_t i = 0; i < count; ++i) ASSERT_EQ(items[i].key, expected[i]);
    }
  }
}

TEST(Writer, ShuffleCanBeTakenBack) {
  const Strings records = SomeRecords(2000);
  Disk disk;
  RecordWriter writer(disk.Options(2), Shuffling(100 << 10));
  ASSERT_TRUE(Append(writer, records, 300).ok() && writer.Close(true).ok());
  EXPECT_TRUE(Read(disk.files["a0.shard"]) == records);
}

}  // namespace
}  // namespace tfs
