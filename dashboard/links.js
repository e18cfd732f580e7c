// A link to another view redraws the page in place, as the back button does, without loading Streamlit again.
if (!window.checkreinLinks) {
  window.checkreinLinks = true;
  const pageOf = (search) => new URLSearchParams(search).get("page");

  document.addEventListener("click", (event) => {
    const link = event.target.closest('.cr a[href^="?"]');
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    if (pageOf(link.search) !== pageOf(location.search) || link.matches(".top, .table + .pager a")) {
      document.querySelector('[data-testid="stMain"]').scrollTo(0, 0);
    }
    history.pushState({}, "", link.href);
    dispatchEvent(new PopStateEvent("popstate"));
  });

  // Scroll each pane to its selected step.
  new MutationObserver(() => {
    for (const selected of document.querySelectorAll(".cr .pane .selected:not([data-seen])")) {
      selected.dataset.seen = "yes";
      selected.closest(".pane").scrollTop = selected.offsetTop - 90;
    }
  }).observe(document.body, { childList: true, subtree: true });
}
