#include "server/accept/authenticator.hpp"

namespace longarm::detail {

void Authenticator::judge(const wire::Hello& hello, wire::Answer& answer, TimePoint now) {
  using Stage = wire::Hello::Stage;
  using Verdict = wire::Answer::Verdict;
  if (secret_ == nullptr) {
    answer.verdict = hello.stage == Stage::no_token ? Verdict::welcome : Verdict::has_no_token;
    return;
  }
  if (hello.stage == Stage::no_token) {
    answer.verdict = Verdict::needs_token;
    return;
  }

  constexpr std::uint64_t lifetime = std::chrono::nanoseconds(30s).count();
  const auto time = static_cast<std::uint64_t>(std::chrono::nanoseconds(now - opened_).count()) + lifetime;
  const std::uint64_t oldest = time - lifetime;
  spent_.erase(spent_.begin(), spent_.lower_bound(oldest));
  if (hello.stage == Stage::proving) {
    const bool proved = wire::Secret::same(hello.proof, secret_->prove(hello, server_id_));
    if (!proved || hello.challenge > last_challenge_) {
      answer.verdict = Verdict::bad_proof;
      return;
    }
    if (hello.challenge >= oldest) {
      answer.verdict = spent_.insert(hello.challenge).second ? Verdict::welcome : Verdict::bad_proof;
      return;
    }
  }
  answer.verdict = Verdict::challenge;
  answer.value = last_challenge_ = std::max(time, last_challenge_ + 1);
}

}  // namespace longarm::detail
