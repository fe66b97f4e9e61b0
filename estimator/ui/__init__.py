"""The router, widgets and link state. It does no arithmetic, and only it and the launcher import Streamlit."""
