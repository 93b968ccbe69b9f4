#include "cc/frame/scanner.h"

#include <gtest/gtest.h>

#include "cc/write/source.h"

namespace tfs {
namespace {

const std::vector<std::string_view> kRecords = {"first", "", "the third record"};

std::string Framed() {
  Buffer frames;
  EXPECT_TRUE(StringSource(kRecords).Frame({0, 3}, &frames).ok());
  return std::string(frames.view());
}

Status Scan(std::string_view file, size_t piece, std::vector<std::string>* records) {
  Scanner scanner([&](std::string_view record) {
    records->emplace_back(record);
    return Status();
  });
  for (size_t at = 0; at < file.size(); at += piece) {
    TFS_RETURN_IF_ERROR(scanner.Feed(std::string(file.substr(at, piece))));
  }
  return scanner.Finish();
}

TEST(Scanner, PiecesOfEverySize) {
  for (size_t piece = 1; piece <= Framed().size(); ++piece) {
    std::vector<std::string> records;
    ASSERT_TRUE(Scan(Framed(), piece, &records).ok());
    ASSERT_EQ(records, std::vector<std::string>(kRecords.begin(), kRecords.end()));
  }
}

TEST(Scanner, EveryCutInsideARecord) {
  for (size_t size = 0; size < Framed().size(); ++size) {
    std::vector<std::string> records;
    EXPECT_EQ(Scan(Framed().substr(0, size), 5, &records).ok(),
              size == 0 || size == 21 || size == 37);
  }
}

TEST(Scanner, EveryFlippedByteNamesItsRecord) {
  for (size_t at = 0; at < Framed().size(); ++at) {
    std::string file = Framed();
    file[at] ^= 0x10;
    std::vector<std::string> records;
    const std::string message = Scan(file, 100, &records).message();
    EXPECT_EQ(message.substr(0, message.find(':')), at < 21   ? "record 0 at offset 0"
                                                    : at < 37 ? "record 1 at offset 21"
                                                              : "record 2 at offset 37");
  }
}

TEST(Scanner, FalseLengthWithARightCrc) {
  char header[kFrameHeader];
  Store(uint64_t{1} << 60, header);
  Store(MaskCrc(ExtendCrc(0, {header, 8})), header + 8);
  Scanner scanner;
  ASSERT_TRUE(scanner.Feed({header, kFrameHeader}).ok() && scanner.Feed("abc").ok());
  EXPECT_EQ(scanner.Finish().code(), Code::kDataLoss);
}

}  // namespace
}  // namespace tfs
