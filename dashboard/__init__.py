"""The Streamlit pages."""

__all__: list[str] = []
