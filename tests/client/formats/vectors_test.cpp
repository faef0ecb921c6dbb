#include "client/formats/vectors.hpp"

#include <cmath>

#include "tests/client/formats/samples.hpp"

namespace warmgrid::test {
namespace {

using formats::VectorReader;
using testing::ElementsAre;
using testing::IsEmpty;

class Vectors : public testing::Test {
 protected:
  VectorReader open(const std::string& content, const std::string& format = "") {
    return {scratch.write("q", content), format};
  }
  std::vector<float> read(const std::string& content, const std::string& format = "") {
    return open(content, format).next(SIZE_MAX);
  }

  Scratch scratch;
};

TEST_F(Vectors, ArraysComeInBatchesOfFlattenedRows) {
  VectorReader reader = open(gzip(idx(0x08, {3, 1, 2}) + "\x01\x02\x03\x04\x05\xff"));
  EXPECT_EQ(reader.width(), 2);
  EXPECT_EQ(reader.rows(), 3);
  EXPECT_THAT(reader.next(2), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(reader.next(2), ElementsAre(5, 255));
  EXPECT_THAT(reader.next(2), IsEmpty());
  EXPECT_EQ(open(npy("'|u1'", "(3,)") + "abc").width(), 1);
  EXPECT_EQ(open("abcdef", "uint8:2").rows(), 3);
}

TEST_F(Vectors, EveryNumberTypeBecomesFloat) {
  const std::string ones(8, '\xff');
  for (const auto& [format, value] : std::vector<std::pair<std::string, float>>{{"uint8:8", 255},
                                                                                {"int8:8", -1},
                                                                                {"uint16:4", 65535},
                                                                                {"int16:4", -1},
                                                                                {"uint32:2", 0x1p32F},
                                                                                {"int32:2", -1},
                                                                                {"uint64:1", 0x1p64F},
                                                                                {"int64:1", -1}}) {
    EXPECT_EQ(read(ones, format).at(0), value) << format;
  }
  EXPECT_THAT(read(bytes_of<std::uint16_t>({0x3e00, 0xc000, 0x0001, 0x7bff}), "float16:2"),
              ElementsAre(1.5, -2, 0x1p-24, 65504));
  EXPECT_THAT(read(bytes_of({0.25, -3.0}), "float64:1"), ElementsAre(0.25, -3));
  EXPECT_THAT(read(npy("'>f4'", "(1,)") + std::string("\x3f\xc0\0\0", 4)), ElementsAre(1.5));
}

TEST_F(Vectors, ArraysMustHoldFiniteNumbers) {
  EXPECT_THAT([&] { read(bytes_of({1.0F, 2.0F, 3.0F, NAN}), "float32:2"); }, IsRefused("row 1, column 1"));
  EXPECT_THAT([&] { read(bytes_of({1e300}), "float64:1"); }, IsRefused("is inf as a float32"));
  EXPECT_THAT([&] { open("abcd", "records:2"); }, IsRefused("not plain numbers"));
  EXPECT_THAT([&] { open(npy("'<c8'", "(1,)") + "abcdefgh"); }, IsRefused("not plain numbers"));
}

TEST_F(Vectors, TextIsReadHoweverItWasSaved) {
  for (const char* text :
       {"1.5 -2\n0 4000\n", "1.5,-2\r\n0,4000", "1.5\t-2\r0\t4000\r", "1.5;-2;\n0;4000;\n",
        "\xef\xbb\xbf# x y\n\n  1.5   −2  # first\n \t\n\xef\xbb\xbf 0 4000\n\n", "1.5, -2,\n,,\n0, 4000,\n",
        "\"1.5\",\"-2\"\n\"0\",4000\n", "[1.5, -2],\n[0, 4000]\n", "\t+15e-1\t-2.\t\n\t1e-60\t4E+03\t\n",
        "1.500;-2.0\n0;4000.000\n", "1.5\xc2\xa0,-2\n0,4000\n"}) {
    VectorReader reader = open(text);
    EXPECT_EQ(reader.width(), 2) << text;
    EXPECT_EQ(reader.rows(), std::nullopt);
    EXPECT_THAT(reader.next(1), ElementsAre(1.5, -2)) << text;
    EXPECT_THAT(reader.next(9), ElementsAre(0, 4000)) << text;
    EXPECT_THAT(reader.next(9), IsEmpty()) << text;
  }
  EXPECT_THAT(read("0,1,2\n3,4,5\n"), ElementsAre(0, 1, 2, 3, 4, 5));
}

TEST_F(Vectors, DoubtfulTextIsRefusedWithItsLineAndValue) {
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {"# nothing\n\n", "q has no vectors"},
           {"x,y\n1,2\n", "q:1: \"x\" is not a number"},
           {"0,1\n0.5,2\n", "q:1: \"0,1\" looks like a header"},
           {"1 2\r\n\r\n3\r\n", "q:3: \"3\" has 1 value, but line 1 has 2"},
           {"1,5 2,5\n", "q:1: \"1,5\" may have a decimal"},
           {"1,5, 2,5\n", "may have a decimal"},
           {"1;2\n3;2,5\n", "q:2: \"2,5\" may have a decimal"},
           {"1.5\t1,234.5\n", "\"1,234.5\" may have a decimal or thousands comma"},
           {"1.5,\"1,234.5\"\n", "\"1,234.5\" may have a decimal or thousands comma"},
           {"1;2\n4.000;5\n", "q:2: \"4.000\" may have a thousands point"},
           {"1 234\t5\n", "\"1 234\" is not one number"},
           {"1\xc2\xa0"
            "234 5\n",
            "is not a number"},
           {"1,,3\n", "nothing in column 2"},
           {"1\t\t3\n", "nothing in column 2"},
           {"1\t2\t\n\t2\t3\n", "q:2: \"2\\x093\" starts in another column"},
           {"1,2\n#N/A,2\n", "q:2: \"#N/A\" is not a number"},
           {"1 1.#INF\n", "\"1.#INF\" is not a number"},
           {"1 nan\n", "\"nan\" is not a finite"},
           {"1 -Infinity\n", "is not a finite"},
           {"1 1e39\n", "\"1e39\" is not a finite"},
           {"1 +-2\n", "is not a number"},
           {"0x10 2\n", "is not a number"}}) {
    EXPECT_THAT([&] { read(text); }, IsRefused(message)) << text;
  }
}

TEST_F(Vectors, LongTextKeepsEveryBitAndCountsItsLines) {
  std::string text;
  std::vector<float> values;
  for (int i = 1; i <= 40'000; ++i) {
    values.insert(values.end(), {static_cast<float>(i) / 7, -1e-9F / static_cast<float>(i)});
    text += fmt::format("{},{}\r\n", values[values.size() - 2], values.back());
  }
  EXPECT_EQ(read(gzip(text)), values);
  EXPECT_THAT([&] { read(text + "oops\n"); }, IsRefused("q:40001: \"oops\""));
}

}  // namespace
}  // namespace warmgrid::test
