vcl 4.1;
backend web { .host = "127.0.0.1"; .port = "1"; .max_connections = 9; }
backend api { .host = "127.0.0.1"; .port = "2"; .max_connections = 9; .first_byte_timeout = 30s; }
sub vcl_recv { if (req.http.host == "api.example") { set req.backend_hint = api; } }
sub vcl_backend_error { if (bereq.http.host == "api.example" && bereq.retries < 1 && bereq.method == "GET") { return (retry); } }
