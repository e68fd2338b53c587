"""The Streamlit dashboard. Each page asks, calls the library and shows."""
