// An action button ignores clicks for a second after it appears or moves. Such a click was aimed at whatever was there
// before: it is the second half of a double click, or the page moved under the pointer.
if (!window.checkreinClicks) {
  window.checkreinClicks = true;
  const seen = new WeakMap();
  const topOf = (element) => (element ? element.offsetTop + topOf(element.offsetParent) : 0);
  const disabled = { pointerEvents: "none", opacity: 0.55 };

  new MutationObserver(() => {
    for (const box of document.querySelectorAll('[class*="st-key-click-"]')) {
      const now = { key: box.className.match(/st-key-\S+/)[0], top: topOf(box) };
      const before = seen.get(box);
      if (before?.key === now.key && Math.abs(before.top - now.top) * 2 <= box.offsetHeight) continue;
      seen.set(box, now);
      box.animate([disabled, disabled], 1000);
    }
  }).observe(document.body, { childList: true, subtree: true, attributeFilter: ["class"] });
}
