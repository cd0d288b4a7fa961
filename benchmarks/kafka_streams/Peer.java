import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;

/**
 * fleetprof's join and op statistics in Kafka Streams, over one JSON record a message.
 *
 * <p>It takes the options of quix_peer.py and is tuned in the same ways: state in plain maps with no
 * changelog, one step, no validation and no caps. Records go through Jackson's streaming parser. The first
 * half of the tasks warms the JIT up, and the time of the second half is doubled.
 */
public class Peer {
    static final long WINDOW_NS = 60_000_000_000L;
    static final double BUCKETS_A_LOG = 1 / Math.log(1.01 / 0.99);
    static final JsonFactory JSON = new JsonFactory();

    record Origin(String host, int device, String session) {}

    record Key(long stream, long batch, long task, long context) {}

    record Signature(String opType, String taskType, String shapes, String dtypes, String formats) {}

    record Info(Signature signature, boolean reusable) {}

    record Span(long startNs, long endNs) {}

    record Cell(long window, Signature signature) {}

    static class Statistic {
        long count, totalNs, minNs = Long.MAX_VALUE, maxNs;
        final Map<Integer, Long> buckets = new HashMap<>();

        void add(long count, long totalNs, long minNs, long maxNs) {
            this.count += count;
            this.totalNs += totalNs;
            this.minNs = Math.min(this.minNs, minNs);
            this.maxNs = Math.max(this.maxNs, maxNs);
        }
    }

    static class Source {
        final Map<Key, Info> infos = new HashMap<>();
        final Map<Key, List<Span>> waiting = new HashMap<>();
        final Map<Cell, Statistic> statistics = new HashMap<>();
    }

    final Map<Origin, Source> sources = new HashMap<>();
    final CountDownLatch done = new CountDownLatch(1);
    final long tasks;
    long joined;
    double cpuAtHalf, cpuAtEnd;

    Peer(long tasks) {
        this.tasks = tasks;
    }

    void process(byte[] message) {
        String kind = "", host = "", session = "", opType = "", taskType = "";
        String shapes = null, dtypes = null, formats = null;
        long stream = 0, batch = 0, task = 0, context = -1, startNs = 0, endNs = 0;
        int device = 0;
        boolean reusable = true;
        try (JsonParser parser = JSON.createParser(message)) {
            parser.nextToken();
            for (String name; (name = parser.nextFieldName()) != null; ) {
                if (parser.nextToken() == JsonToken.VALUE_NULL) continue;
                switch (name) {
                    case "kind" -> kind = parser.getText();
                    case "host" -> host = parser.getText();
                    case "device" -> device = parser.getIntValue();
                    case "session" -> session = parser.getText();
                    case "stream" -> stream = parser.getLongValue();
                    case "batch" -> batch = parser.getLongValue();
                    case "task" -> task = parser.getLongValue();
                    case "context" -> context = parser.getLongValue();
                    case "start_ns" -> startNs = parser.getLongValue();
                    case "end_ns" -> endNs = parser.getLongValue();
                    case "reusable" -> reusable = parser.getBooleanValue();
                    case "op_type" -> opType = parser.getText();
                    case "task_type" -> taskType = parser.getText();
                    case "input_shapes" -> shapes = parser.getText();
                    case "input_dtypes" -> dtypes = parser.getText();
                    case "input_formats" -> formats = parser.getText();
                    default -> parser.skipChildren();
                }
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        Source source = sources.computeIfAbsent(new Origin(host, device, session), origin -> new Source());
        Key key = new Key(stream, batch, task, context);
        if (kind.equals("task")) {
            execute(source, key, new Span(startNs, endNs));
        } else if (kind.equals("task_info")) {
            source.infos.put(key, new Info(new Signature(opType, taskType, shapes, dtypes, formats), reusable));
            List<Span> early = source.waiting.remove(key);
            if (early != null) early.forEach(span -> execute(source, key, span));
        }
    }

    void execute(Source source, Key key, Span span) {
        Info info = source.infos.get(key);
        if (info == null) {
            source.waiting.computeIfAbsent(key, absent -> new ArrayList<>()).add(span);
            return;
        }
        if (!info.reusable) source.infos.remove(key);
        long duration = span.endNs - span.startNs;
        Cell cell = new Cell(span.startNs / WINDOW_NS, info.signature);
        Statistic statistic = source.statistics.computeIfAbsent(cell, absent -> new Statistic());
        statistic.add(1, duration, duration, duration);
        statistic.buckets.merge((int) Math.ceil(Math.log(Math.max(duration, 0.5)) * BUCKETS_A_LOG), 1L, Long::sum);
        if (++joined == tasks / 2) cpuAtHalf = cpuSeconds();
        if (joined == tasks) {
            cpuAtEnd = cpuSeconds();
            done.countDown();
        }
    }

    static double cpuSeconds() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos() / 1e9;
    }

    List<List<Object>> totals() {
        Map<List<Object>, Statistic> groups = new HashMap<>();
        sources.forEach((origin, source) -> source.statistics.forEach((cell, part) -> {
            List<Object> group = List.of(origin.host, origin.device, cell.signature.opType, cell.signature.taskType);
            groups.computeIfAbsent(group, absent -> new Statistic()).add(part.count, part.totalNs, part.minNs, part.maxNs);
        }));
        List<List<Object>> rows = new ArrayList<>();
        groups.forEach((group, sum) -> {
            List<Object> row = new ArrayList<>(group);
            row.addAll(List.of(sum.count, sum.totalNs, sum.minNs, sum.maxNs));
            rows.add(row);
        });
        return rows;
    }

    public static void main(String[] arguments) throws Exception {
        Map<String, String> options = new HashMap<>();
        for (String argument : arguments) options.put(argument.split("=", 2)[0], argument.split("=", 2)[1]);
        Peer peer = new Peer(Long.parseLong(options.get("--tasks")));

        Properties settings = new Properties();
        settings.put("application.id", options.get("--group"));
        settings.put("bootstrap.servers", options.get("--brokers"));
        settings.put("state.dir", options.get("--state-dir"));
        settings.put("commit.interval.ms", 5000);
        settings.put("max.poll.records", 10_000);
        StreamsBuilder builder = new StreamsBuilder();
        builder.stream(options.get("--topic"), Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()))
                .foreach((key, message) -> peer.process(message));

        try (KafkaStreams streams = new KafkaStreams(builder.build(), settings)) {
            streams.start();
            if (!peer.done.await(10, TimeUnit.MINUTES)) throw new IllegalStateException("out of time");
        }
        Map<String, Object> result = Map.of("cpu_seconds", 2 * (peer.cpuAtEnd - peer.cpuAtHalf), "totals", peer.totals());
        new ObjectMapper().writeValue(new File(options.get("--out")), result);
    }
}
