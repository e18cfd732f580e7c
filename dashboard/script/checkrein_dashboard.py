"""The script that Streamlit runs for each view. It is not run as part of the package, so its import is absolute."""

from checkrein.dashboard.app import draw

draw()
