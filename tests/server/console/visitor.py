"""Someone who uses the console with a keyboard alone."""

import pytest
from axe_playwright_python.sync_playwright import Axe

RULES = ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa", "best-practice"]

# Each text of each chart on show must lie inside it, be large enough to read, and meet no other.
ILLEGIBLE = """() => [...document.querySelectorAll("svg.chart")].filter(svg => svg.checkVisibility()).flatMap(svg => {
  const frame = svg.getBoundingClientRect(), zoom = svg.getScreenCTM().a;
  const texts = [...svg.querySelectorAll("text")].map(text => [text, text.getBoundingClientRect()]);
  const meet = (a, b) => a.left < b.right && b.left < a.right && a.top + 4 < b.bottom && b.top + 4 < a.bottom;
  return texts.filter(([text, box]) =>
    box.left < frame.left || box.right > frame.right || box.bottom > frame.bottom
    || parseFloat(getComputedStyle(text).fontSize) * zoom < 10
    || texts.some(([other, its]) => other !== text && meet(box, its))
  ).map(([text]) => text.textContent);
})"""


class Visitor:
    def __init__(self, page):
        self.page = page

    def reach(self, target):
        """Press Tab until an element has the focus, which must show."""
        element = target.element_handle()
        for _ in range(120):
            if element.evaluate("element => element === document.activeElement"):
                assert element.evaluate("element => getComputedStyle(element).outlineStyle") != "none"
                return
            self.page.keyboard.press("Tab")
        pytest.fail(f"Tab never reaches {target}")

    def press(self, name, role="button"):
        self.reach(self.page.get_by_role(role, name=name, exact=True).first)
        self.page.keyboard.press("Enter")

    def follow(self, name, role="button"):
        with self.page.expect_navigation():
            self.press(name, role)

    def type(self, label, text):
        """In a list, typing picks the choice that starts so."""
        self.reach(self.page.get_by_label(label, exact=True))
        self.page.keyboard.type(str(text))

    def sign_in(self, key):
        self.page.get_by_label("Key", exact=True).fill(key)
        self.follow("Sign in")

    def attach(self, label, name, content):
        with self.page.expect_file_chooser() as chooser:
            self.reach(self.page.get_by_label(label, exact=True))
            self.page.keyboard.press("Space")
        chooser.value.set_files({"name": name, "mimeType": "application/octet-stream", "buffer": content})

    @property
    def text(self):
        return self.page.locator("main").inner_text()

    def table(self, name):
        """Open the table beside a chart, and return its rows."""
        figure = self.page.get_by_role("figure").filter(has=self.page.get_by_role("img", name=name, exact=True))
        self.reach(figure.locator("summary"))
        self.page.keyboard.press("Enter")
        return [row.split("\t") for row in figure.get_by_role("row").all_inner_texts()[1:]]

    def check(self):
        """The page meets WCAG 2.2 AA as far as axe-core can tell, fits the window, and has legible charts."""
        page = self.page
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        found = Axe().run(page, options={"runOnly": RULES, "resultTypes": ["violations"]})
        assert found.violations_count == 0, found.generate_report()
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert page.evaluate(ILLEGIBLE) == []
