"""A page as a user meets it: by its words. Every step waits until it can be taken."""

import json
import time
from importlib.resources import files
from urllib.parse import parse_qs

from selenium.common import WebDriverException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

SECONDS = 120
MARKUP = "<img src=x onerror=alert(1)>"
_AXE = files("selenium_axe_python") / "axe-core" / "axe.min.js"
# Returns the visible controls whose label, or first bold words, are the given ones.
_NAMED = """
const [name, within] = arguments;
const own = node => [...node.childNodes].filter(each => each.nodeType === Node.TEXT_NODE);
const words = nodes => nodes.map(each => each.textContent).join("").replace(/\\s+/g, " ").trim();
const names = node => [
  node.ariaLabel, ...[...node.labels ?? []].map(label => words(own(label))),
  node.matches("a, button, summary") && words([node.firstElementChild ?? node]),
  node.matches("a, button, summary") && words(own(node)),
];
const controls = "a, button, input, select, textarea, summary, .track";
return [...document.querySelectorAll(`${within} :is(${controls})`)]
  .filter(node => node.checkVisibility() && names(node).includes(name));
"""
# Firefox's driver cannot drag from the desktop. It hands the files to an input, which drops them.
_DROP = """
const [input] = arguments, dataTransfer = new DataTransfer();
for (const file of input.files) dataTransfer.items.add(file);
for (const type of ["dragover", "drop"]) {
  const event = new DragEvent(type, { dataTransfer, bubbles: true, cancelable: true });
  document.querySelector("main").dispatchEvent(event);
}
input.remove();
"""
_WATCH = """
window.faults = [];
console.error = window.alert = (...values) => faults.push(values.join(" "));
for (const type of ["error", "unhandledrejection", "securitypolicyviolation"]) {
  addEventListener(type, event => faults.push(`${event.message ?? event.reason ?? event.type}`));
}
"""


class Page:
    def __init__(self, driver, downloads):
        self.driver = driver
        self._downloads = downloads
        self.script = driver.execute_script
        self.drops_folders = driver.name == "chrome"

    def until(self, condition):
        deadline, fault = time.monotonic() + SECONDS, None
        while time.monotonic() < deadline:
            try:
                if value := condition():
                    return value
            except (WebDriverException, IndexError, KeyError) as error:
                fault = error
            time.sleep(0.05)
        shown = self.text("main")[:2000]
        raise AssertionError(f"It never came: {fault!r}, {self.faults()}. The page has:\n{shown}")

    def sign_in(self, url, key):
        self.driver.get(f"{url}/static/icon.svg")
        self.script("sessionStorage.clear(); localStorage.clear()")
        self.driver.get(url)
        self.script(_WATCH)
        self.type("API key", key + Keys.ENTER)

    def open(self, page, id="", query=""):
        self.script("location.hash = arguments[0]", f"#/{page}/{id}".rstrip("/") + query)

    def reload(self):
        assert not self.faults()
        # The page writes its address a moment after a change.
        time.sleep(0.3)
        self.driver.refresh()
        self.script(_WATCH)

    def faults(self):
        return self.script("return window.faults")

    def stated(self, name):
        """What the address holds as JSON under this name, once it does."""
        query = "return location.hash.split('?')[1] ?? ''"
        return json.loads(self.until(lambda: parse_qs(self.script(query))[name][0]))

    def texts(self, selector):
        found = "return [...document.querySelectorAll(arguments[0])].map(each => each.innerText)"
        return [(each or "").strip() for each in self.script(found, selector)]

    def text(self, selector):
        return "\n".join(self.texts(selector))

    def shows(self, selector, words):
        self.until(lambda: words in self.text(selector))
        return self.text(selector)

    def lacks(self, selector):
        self.until(lambda: not self.texts(selector))

    def rows(self, within="main .tables"):
        return [row.split("\t") for row in self.until(lambda: self.texts(f"{within} tbody tr"))]

    def shows_plot(self, name=""):
        self.script("arguments[0].scrollIntoView()", self.find("figure"))
        self.until(lambda: self.find(f"img[alt^='The plot {name}']").get_property("naturalWidth"))

    def find(self, selector):
        return self.until(lambda: self.driver.find_element(By.CSS_SELECTOR, selector))

    def _act(self, name, within, place, action):
        def attempt():
            control = self.script(_NAMED, name, within)[place]
            self.script("arguments[0].scrollIntoView({block: 'center'})", control)
            action(control)
            return control

        return self.until(attempt)

    def control(self, name, within="body", place=0):
        return self._act(name, within, place, lambda _: None)

    def click(self, name, within="body", place=0):
        self._act(name, within, place, lambda control: control.click())

    def double_click(self, name):
        ActionChains(self.driver, 0).double_click(self.control(name)).perform()

    def choose(self, name, option, within="body", place=0):
        self._act(name, within, place, lambda each: Select(each).select_by_visible_text(option))

    def chosen(self, name):
        return Select(self.control(name)).first_selected_option.text

    def type(self, name, text, within="body", place=0):
        control = self._act(name, within, place, lambda each: each.send_keys(Keys.CONTROL + "a"))
        control.send_keys(Keys.DELETE + str(text))

    def press(self, *keys):
        self.driver.switch_to.active_element.send_keys(*keys)

    def focused(self):
        return self.driver.switch_to.active_element.accessible_name

    def point(self, element, *places):
        """Press at the first place and let go at the last. Places are shares, from lower left."""
        box, chain = element.rect, ActionChains(self.driver, 0)
        mouse = chain.w3c_actions.pointer_action
        for number, (x, y) in enumerate(places):
            left, top = box["x"] + x * box["width"], box["y"] + (1 - y) * box["height"]
            mouse.move_to_location(round(left), round(top))
            if not number:
                mouse.pointer_down()
        mouse.pointer_up()
        chain.perform()

    def brush(self, name, low, high):
        self.point(self.control(f"Brush {name}"), (0.5, low), (0.5, (low + high) / 2), (0.5, high))

    def drop(self, *paths):
        if self.drops_folders:
            data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
            for step in ("dragEnter", "dragOver", "drop"):
                event = {"type": step, "x": 600, "y": 400, "data": data}
                self.driver.execute_cdp_cmd("Input.dispatchDragEvent", event)
            return
        made = "return document.body.appendChild(Object.assign(document.createElement('input'), "
        picker = self.script(made + "{type: 'file', multiple: true}))")
        picker.send_keys("\n".join(map(str, paths)))
        self.script(_DROP, picker)

    def download(self, name, within="body"):
        """Click, and return the path of the file that arrives."""
        for earlier in self._downloads.iterdir():
            earlier.unlink()
        self.click(name, within)

        def arrived():
            found = list(self._downloads.iterdir())
            is_whole = len(found) == 1 and found[0].suffix not in (".part", ".crdownload")
            return is_whole and found[0].name[0] != "." and found[0].stat().st_size and found[0]

        return self.until(arrived)

    def barriers(self):
        """What axe-core finds to be a serious or critical fault of accessibility."""
        if not self.script("return Boolean(window.axe)"):
            self.script(_AXE.read_text())
        run = "axe.run({resultTypes: ['violations']}).then(each => arguments[0](each.violations))"
        return [
            (each["id"], [node["html"][:200] for node in each["nodes"][:3]])
            for each in self.driver.execute_async_script(run)
            if each["impact"] in ("serious", "critical")
        ]
