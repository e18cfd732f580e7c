"""A view of the dashboard as Streamlit runs it, with no browser."""

import json
import re
from html import unescape
from urllib.parse import parse_qs

import streamlit.config
from streamlit.components.v2.component_manager import BidiComponentManager
from streamlit.testing.v1 import AppTest

from checkrein.dashboard import SCRIPT


class View:
    def __init__(self, **query):
        streamlit.config.set_option("runner.postScriptGC", False)  # as it is launched
        self.app = AppTest.from_file(str(SCRIPT), default_timeout=60)
        # The pages use no custom component, and searching the packages for them takes half a second a view.
        self.app._bidi_component_manager = BidiComponentManager()
        self.app.query_params.update(query)
        assert not self.app.run().exception

    @property
    def html(self):
        return "".join(e.proto.body for e in self.app.get("html") if e.proto.body.startswith('<div class="cr">'))

    @property
    def text(self):
        return unescape(re.sub("<[^>]+>", "", self.html))

    @property
    def charts(self):
        return [json.loads(chart.proto.spec) for chart in self.app.get("plotly_chart")]

    def follow(self, text, nth=0):
        links = re.findall(r'<a [^>]*href="\?([^"]*)"[^>]*>(.*?)</a>', self.html, re.DOTALL)
        address = [address for address, inner in links if text in unescape(re.sub("<[^>]+>", "", inner))][nth]
        return View(**parse_qs(unescape(address)))

    def fill(self, label, value):
        boxes = (*self.app.text_input, *self.app.text_area, *self.app.number_input, *self.app.selectbox)
        usable = (box for box in (*boxes, *self.app.checkbox) if not box.disabled)
        next(box for box in usable if box.label.startswith(label)).set_value(value)
        return self

    def press(self, label):
        usable = (button for button in self.app.button if not button.disabled)
        assert not next(button for button in usable if button.label == label).click().run().exception
        return self
