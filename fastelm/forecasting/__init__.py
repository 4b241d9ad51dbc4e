"""Time series as regression problems: calendars, seasonality, lags and forecast errors."""
