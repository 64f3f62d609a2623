#include "cli/terminal/spelling.hpp"

#include <algorithm>
#include <array>
#include <tuple>

#include "base/text.hpp"

namespace vrampool::cli {
namespace {

// What other tools call it.
constexpr std::array<std::pair<std::string_view, std::string_view>, 9> synonyms{
    {{"ps", "status"},
     {"queue", "status"},
     {"jobs", "status"},
     {"list", "status"},
     {"list", "ls"},
     {"remove", "rm"},
     {"name", "job"},
     {"mem", "guarantee"},
     {"memory", "guarantee"}}};

// How many letters must be added, dropped, changed or swapped with their neighbour.
size_t slips_between(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      size_t& here = cost[i][j] = i + j;
      if (i == 0 || j == 0) continue;
      here = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1,
                       cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        here = std::min(here, cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost.back().back();
}

std::string letters_of(std::string_view word) {
  word = word.substr(std::min(word.find_first_not_of('-'), word.size()), max_name_bytes);
  return lowercase(word.substr(0, word.find('=')));
}

}  // namespace

std::string suggestion(std::string_view typed, const std::vector<std::string>& known) {
  const std::string letters = letters_of(typed);
  size_t fewest = letters.size() < 5 ? 2 : 3;
  const std::string* nearest = nullptr;
  for (const std::string& word : known) {
    const std::string meant = letters_of(word);
    const bool is_cut_short = letters.size() >= 3 && meant.starts_with(letters);
    const bool is_synonym =
        std::ranges::count(synonyms,
                           std::pair<std::string_view, std::string_view>{letters, meant}) != 0;
    const size_t slips =
        std::min(slips_between(letters, meant), is_cut_short || is_synonym ? 1 : SIZE_MAX);
    if (slips < fewest) std::tie(fewest, nearest) = std::pair{slips, &word};
  }
  return nearest != nullptr ? text(" Did you mean {}?", quote(*nearest)) : "";
}

}  // namespace vrampool::cli
