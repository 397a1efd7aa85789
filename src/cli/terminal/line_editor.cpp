#include "cli/terminal/line_editor.h"

#include <histedit.h>
#include <unistd.h>

#include <clocale>
#include <cstdio>
#include <string_view>

#include "base/fail.h"
#include "base/utf8.h"
#include "cli/terminal/console.h"

namespace unspool::cli {
namespace {

constexpr int kHistoryLines = 1000;

/// A terminal then puts marks around what is pasted, so that its line endings are not taken for Enter.
void ask_for_paste_marks(bool wanted) {
  if (shows_progress()) std::fputs(wanted ? "\x1b[?2004h" : "\x1b[?2004l", stderr);
}

const char* prompt_text(EditLine* /*editor*/) { return "> "; }

unsigned char insert_paste(EditLine* editor, wint_t /*key*/) {
  constexpr std::wstring_view kEnd = L"\x1b[201~";
  std::wstring pasted;
  for (wchar_t next = 0; !pasted.ends_with(kEnd) && el_wgetc(editor, &next) == 1;)
    pasted += next == L'\r' ? L'\n' : next;
  if (pasted.ends_with(kEnd)) pasted.resize(pasted.size() - kEnd.size());
  el_winsertstr(editor, pasted.c_str());
  return CC_REFRESH;
}

unsigned char insert_line_ending(EditLine* editor, wint_t /*key*/) {
  el_winsertstr(editor, L"\n");
  return CC_REFRESH;
}

unsigned char discard_line(EditLine* editor, wint_t /*key*/) {
  const LineInfoW* line = el_wline(editor);
  const auto length = static_cast<int>(line->lastchar - line->buffer);
  el_cursor(editor, length);
  el_deletestr(editor, length);
  return CC_REFRESH;
}

}  // namespace

LineEditor::LineEditor() : history_(history_winit(), history_wend), editor_(nullptr, el_end) {
  // In the C locale libedit drops whatever is not ASCII.
  std::setlocale(LC_CTYPE, "C.UTF-8");
  tcgetattr(STDIN_FILENO, &settings_);
  editor_.reset(el_init("unspool", stdin, isatty(STDOUT_FILENO) == 1 ? stdout : stderr, stderr));
  if (!history_ || !editor_) fail("cannot set up the terminal for editing");
  HistEventW event{};
  history_w(history_.get(), &event, H_SETSIZE, kHistoryLines);
  history_w(history_.get(), &event, H_SETUNIQUE, 1);

  EditLine* const editor = editor_.get();
  el_wset(editor, EL_HIST, history_w, history_.get());
  el_set(editor, EL_PROMPT, prompt_text);
  el_set(editor, EL_EDITOR, "emacs");
  el_set(editor, EL_SETTY, "-d", "-isig", nullptr);
  const auto bind = [&](const wchar_t* keys, const wchar_t* name, unsigned char (*action)(EditLine*, wint_t)) {
    if (action != nullptr) el_wset(editor, EL_ADDFN, name, name, action);
    el_wset(editor, EL_BIND, keys, name, nullptr);
  };
  bind(L"\\e[200~", L"paste", insert_paste);
  bind(L"\\e\\n", L"new-line", insert_line_ending);
  bind(L"^C", L"discard", discard_line);
  bind(L"^I", L"ed-insert", nullptr);
  bind(L"^R", L"em-inc-search-prev", nullptr);
  bind(L"^W", L"ed-delete-prev-word", nullptr);
  bind(L"\\e[3~", L"ed-delete-next-char", nullptr);
}

std::optional<std::string> LineEditor::read() {
  el_resize(editor_.get());
  // Before the prompt shows, so that the first keys are already the editor's.
  el_set(editor_.get(), EL_PREP_TERM, 1);
  ask_for_paste_marks(true);
  int length = 0;
  const wchar_t* const read = el_wgets(editor_.get(), &length);
  ask_for_paste_marks(false);
  if (read == nullptr || length <= 0) return std::nullopt;

  std::wstring line(read, length);
  if (line.ends_with(L'\n')) line.pop_back();
  HistEventW event{};
  if (!line.empty()) history_w(history_.get(), &event, H_ENTER, line.c_str());
  std::string utf8;
  for (const wchar_t character : line) text::append_character(utf8, static_cast<char32_t>(character));
  return utf8;
}

void LineEditor::restore_terminal() const {
  ask_for_paste_marks(false);
  tcsetattr(STDIN_FILENO, TCSANOW, &settings_);
}

}  // namespace unspool::cli
