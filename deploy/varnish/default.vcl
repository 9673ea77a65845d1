vcl 4.1;

# A Varnish shield that cannot feed a retry storm. Needs vsthrottle, from
# varnish-modules. docs/safe-configs.md explains each control and how to size it.
# Log with: varnishncsa -b -c -f varnishncsa.format

import directors;
import std;
import vsthrottle;
import vtc;

# Takes a dead host out, which a budget of 5% could not make up for.
probe health {
    .url = "/healthz";
    .interval = 2s;
    .timeout = 2s;
    .window = 5;
    .threshold = 3;
    .initial = 3;
}

# max_connections is the concurrency cap: past it, a fetch is refused at once.
backend app1 {
    .host = "192.0.2.21";
    .port = "8080";
    .probe = health;
    .max_connections = 16;
    .connect_timeout = 250ms;
    .first_byte_timeout = 750ms;
    .between_bytes_timeout = 2s;
}

backend app2 {
    .host = "192.0.2.22";
    .port = "8080";
    .probe = health;
    .max_connections = 16;
    .connect_timeout = 250ms;
    .first_byte_timeout = 750ms;
    .between_bytes_timeout = 2s;
}

sub vcl_init {
    new app = directors.round_robin();
    app.add_backend(app1);
    app.add_backend(app2);
}

sub vcl_recv {
    set req.backend_hint = app.backend();
}

# Retries the fetch if the policy allows it, and otherwise comes back.
sub retry_once {
    if (bereq.retries < 1 && bereq.method ~ "^(GET|HEAD|OPTIONS)$") {
        # The budget: a bucket of 10 that gains a token every 2 s, and one more
        # from 5% of successes. Both calls must name the same key, size and period.
        if (vsthrottle.is_denied("app", 10, 20s)) {
            std.log("retry_budget:denied");
        } else {
            # Back-off with full jitter: 0 to 100 ms.
            vtc.sleep(100ms * std.random(0, 1));
            # Another host than the one that failed. Add a branch for each further host.
            set bereq.backend = app.backend();
            if (beresp.backend == app1 && std.healthy(app2)) {
                set bereq.backend = app2;
            } elsif (beresp.backend == app2 && std.healthy(app1)) {
                set bereq.backend = app1;
            }
            return (retry);
        }
    }
}

sub vcl_backend_response {
    if (beresp.status >= 500) {
        # An error must not displace the stale object that this was to refresh.
        if (bereq.is_bgfetch) {
            return (abandon);
        }
        if ((beresp.status == 502 || beresp.status == 503 || beresp.status == 504) &&
            !beresp.http.X-No-Retry && !beresp.http.Retry-After) {
            call retry_once;
        }
    } else {
        if (std.random(0, 100) < 5) {
            vsthrottle.return_token("app", 10, 20s);
        }
        # Grace is fixed at fetch time: it cannot be added once a storm has begun.
        if (beresp.grace < 10m && beresp.http.Cache-Control !~ "(?i)(must|proxy)-revalidate") {
            set beresp.grace = 10m;
        }
    }
}

sub vcl_backend_error {
    if (bereq.is_bgfetch) {
        return (abandon);
    }
    call retry_once;
    # Tells the tier in front that retrying has been dealt with here.
    set beresp.http.X-No-Retry = "1";
}
