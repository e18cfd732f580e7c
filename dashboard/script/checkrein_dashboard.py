"""What Streamlit runs for each view. It is a script, so its import is absolute."""

from checkrein.dashboard.app import draw

draw()
