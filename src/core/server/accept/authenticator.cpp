#include "server/accept/authenticator.hpp"
#include <algorithm>

namespace longarm::detail {

Credential Authenticator::judge(const Policy& policy, const wire::Hello& hello, wire::Answer& answer, TimePoint now,
                                ConstBytes key_identity) {
  using Stage = wire::Hello::Stage;
  using Verdict = wire::Answer::Verdict;
  if (!policy.needs_token()) {
    answer.verdict = hello.stage == Stage::no_token ? Verdict::welcome : Verdict::has_no_token;
    return {policy.tenant(""), nullptr};
  }
  if (hello.stage == Stage::no_token) {
    answer.verdict = Verdict::needs_token;
    return {};
  }

  const auto fits = [&](const wire::Secret& secret) {
    return wire::Secret::same(hello.proof,
                              hello.stage == Stage::first ? secret.hint(hello.nonce) : secret.prove(hello, server_id_));
  };
  Credential credential = policy.find(fits);
  answer.verdict = Verdict::bad_proof;
  if (!credential.tenant) return {};
  if (key_identity.empty()) {
    challenge(hello, answer, now);
  } else if (hello.stage == Stage::first && std::ranges::equal(key_identity, hello.key_identity())) {
    answer.verdict = Verdict::welcome;
  } else {
    return {};
  }
  return credential;
}

void Authenticator::challenge(const wire::Hello& hello, wire::Answer& answer, TimePoint now) {
  using Verdict = wire::Answer::Verdict;
  constexpr std::uint64_t lifetime = std::chrono::nanoseconds(30s).count();
  const auto time = static_cast<std::uint64_t>(std::chrono::nanoseconds(now - opened_).count()) + lifetime;
  const std::uint64_t oldest = time - lifetime;
  spent_.erase(spent_.begin(), spent_.lower_bound(oldest));
  if (hello.stage == wire::Hello::Stage::proving) {
    if (hello.challenge > last_challenge_) return;
    if (hello.challenge >= oldest) {
      if (spent_.insert(hello.challenge).second) answer.verdict = Verdict::welcome;
      return;
    }
  }
  answer.verdict = Verdict::challenge;
  answer.value = last_challenge_ = std::max(time, last_challenge_ + 1);
}

}  // namespace longarm::detail
