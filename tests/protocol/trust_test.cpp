#include "protocol/trust.hpp"

#include <rapidcheck.h>

#include "protocol/bundle.hpp"
#include "protocol/uplink.hpp"
#include "tests/support/scratch.hpp"

namespace warmgrid::test {
namespace {

class Trust : public testing::Test {
 protected:
  Founders founders_ = found_grid();
  Credentials user_ = issue(issue(founders_.admin, pb::ROLE_USER_INVITATION, "team"), pb::ROLE_USER, "una");
};

TEST_F(Trust, AChainLeadsToItsOwnRootOnly) {
  EXPECT_EQ(verify_chain(user_.grid, user_.stored.chain()).value().name, "una");
  EXPECT_FALSE(verify_chain(found_grid().root.grid, user_.stored.chain()));
}

TEST_F(Trust, OnlyAnAdminsInvitationCanCertifyAUser) {
  const Credentials peer_invitation = issue(founders_.admin, pb::ROLE_PEER_INVITATION, "pcs");
  const Credentials peer = issue(peer_invitation, pb::ROLE_PEER, "pc");
  const std::string certificate = user_.stored.chain().certificates(2).payload();
  for (const Credentials& issuer : {founders_.coordinator, peer_invitation, peer, user_}) {
    pb::Chain chain = issuer.stored.chain();
    *chain.add_certificates() = issuer.signer.sign(issuer.grid, Purpose::certificate, certificate);
    EXPECT_FALSE(verify_chain(user_.grid, chain)) << issuer.self.name;
  }
}

TEST_F(Trust, NoFlippedBitChangesWhatAGrantAllows) {
  const BlobRef app = Blob::of("app").ref;
  const std::string proof = sign_grant(user_, app, "data", "code").SerializeAsString();
  EXPECT_TRUE(rc::check([&] {
    std::string bytes = proof;
    bytes[*rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, bytes.size()))] ^=
        static_cast<char>(1 << *rc::gen::inRange(0, 8));
    pb::GrantProof altered;
    if (parse(altered, bytes)) RC_ASSERT_THROWS_AS(verify_grant(user_.grid, altered), Error);
  }));
}

TEST_F(Trust, KeyFilesArePrivateAndVersioned) {
  const Scratch files;
  save_credentials(files / "key", user_);
  EXPECT_EQ(std::filesystem::status(files / "key").permissions(), std::filesystem::perms{0600});
  EXPECT_EQ(load_credentials(files / "key").link.key, user_.link.key);
  pb::Credentials newer = user_.stored;
  newer.set_format(2);
  EXPECT_THAT([&] { load_credentials(files.write("key", newer.SerializeAsString())); },
              FailsWith("upgrade warmgrid"));
  EXPECT_THAT([&] { load_credentials(files.write("key", "")); }, FailsWith("cannot use the key file"));
}

TEST_F(Trust, AWelcomeCountsOnlyForTheHelloThatItAnswers) {
  Uplink uplink(user_, random_bytes<Seed>());
  pb::Hello hello;
  ASSERT_TRUE(parse(hello, uplink.hello("", {})));
  pb::Welcome welcome;
  welcome.set_nonce(hello.nonce());
  const auto signed_by = [&](const Credentials& keys) {
    return keys.signer.sign(user_.grid, Purpose::welcome, welcome.SerializeAsString()).SerializeAsString();
  };
  EXPECT_FALSE(uplink.read_welcome(signed_by(founders_.admin), {}));
  EXPECT_TRUE(uplink.read_welcome(signed_by(founders_.coordinator), {}));
  uplink.hello("", {});
  EXPECT_FALSE(uplink.read_welcome(signed_by(founders_.coordinator), {}));
}

TEST(Bundle, CannotWriteOutsideItsFolder) {
  for (const char* name : {"../x", "/x", "a/b", "..", ""}) {
    pb::Bundle bundle;
    bundle.set_entry(name);
    bundle.add_files()->set_name(name);
    EXPECT_THAT([&] { read_bundle(bundle.SerializeAsString()); }, FailsWith("cannot hold a file named"))
        << name;
  }
}

}  // namespace
}  // namespace warmgrid::test
